"""Matches the labels of a file or of a classifier to a question's choices."""

import re
from collections.abc import Mapping, Sequence

from headstart.schemas.errors import InvalidInput

# A label may stand for a choice of the same group, if the question has exactly one.
SYNONYMS = ("good", "positive", "bullish"), ("bad", "negative", "bearish"), ("yes", "true"), ("no", "false")


def parse_names(text: str | None, choices: Sequence[str]) -> dict[str, str]:
    """Reads `--names`, such as 0=bad,1=good. The label * is any other."""
    pairs = [part.rpartition("=") for part in (text or "").split(",") if part.strip()]
    names = {label.strip(): choice.strip() for label, _, choice in pairs}
    if "" in names or not set(names.values()) <= set(choices):
        raise InvalidInput(f"--names: give LABEL=CHOICE for each label, where a choice is one of {', '.join(choices)}")
    return names


class LabelNames:
    def __init__(self, choices: Sequence[str], names: Mapping[str, str] | None = None) -> None:
        self.choices = choices
        self._exact = {choice: number for number, choice in enumerate(choices)}
        self._loose = {_loose(choice): number for choice, number in self._exact.items()}
        for group in SYNONYMS:
            if len(meant := [self._loose[word] for word in group if word in self._loose]) == 1:
                self._loose = dict.fromkeys(group, meant[0]) | self._loose
        self._given = {_loose(label): self._exact[choice] for label, choice in (names or {}).items()}

    def number(self, label: str) -> int | None:
        """Goes by `--names`, then by the exact word, and then whatever its case."""
        loose, rest = _loose(label), self._given.get("*")
        return self._given.get(loose, self._exact.get(label, self._loose.get(loose, rest)))

    def unknown(self, label: str) -> str:
        cure = f"--names {label:.40}={self.choices[0]}"
        return f"{label!r:.40} is not one of {', '.join(self.choices)}. If it stands for one, say so, as in {cure}"


def _loose(label: str) -> str:
    """A spreadsheet writes the label 1 as 1.0."""
    return re.sub(r"^([-+]?\d+)[.,]0+$", r"\1", label.strip().casefold())
