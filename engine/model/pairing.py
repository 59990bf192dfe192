"""Whether one model can draft for another."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headstart.engine.model.loader import Model


def why_unfit(draft: "Model", large: "Model") -> str | None:
    """The draft model is given the large one's prompt as token ids, and its own ids are checked in turn."""
    ours, theirs = (each.tokenizer.pretrained.get_vocab() for each in (draft, large))
    if differing := ours.items() ^ theirs.items():
        return f"their tokenizers differ, as in the token {min(differing)[0]!r} (of {len(ours)} and {len(theirs)})"
    if draft.stop_tokens.isdisjoint(large.stop_tokens):
        return "they end a reply with different tokens"
    return "they are the same model" if draft.fingerprint == large.fingerprint else None
