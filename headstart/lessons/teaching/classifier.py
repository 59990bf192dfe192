"""Labels examples with a Hugging Face classifier, or with a model of entailment (NLI), which needs no fixed classes."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from headstart.engine.model.files import weight_files
from headstart.engine.model.loader import best_device, refusing
from headstart.lessons.rules.label_names import LabelNames
from headstart.lessons.teaching.teacher import Shown
from headstart.schemas.errors import InvalidInput, UnusableModel

BATCH, MAX_TOKENS = 16, 256
# The answer when the text entails no other.
DEFAULTS = "neutral", "no", "false", "other", "none"
_YES_OR_NO = re.compile(
    r"(is|was|does|did|has|will) (?:this|it|the)(?: news| headline| story)? (.+?)\??", re.IGNORECASE
)


class Classifier:
    def __init__(self, name: str, names: LabelNames) -> None:
        """It refuses a model whose labels it cannot match before it loads any weights."""
        self.model = name
        with refusing(f"the teacher {name!r}, which is neither a URL nor a classifier"):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            if not any(each.endswith("ForSequenceClassification") for each in config.architectures or ()):
                raise UnusableModel("it has no head for classifying texts. Serve a chat model, and give its URL")
        labels = [str(config.id2label[number]) for number in range(config.num_labels)]
        self._entailed = next((n for n, each in enumerate(labels) if each.casefold().startswith("entail")), None)
        self._choices = [names.number(label) for label in labels]
        if self._entailed is None and None in self._choices:
            raise InvalidInput(f"the teacher's label {names.unknown(labels[self._choices.index(None)])}")

    @torch.inference_mode()
    def label(
        self, examples: Sequence[Shown], question: str, choices: Sequence[str], advance: Callable[[], object]
    ) -> list[int | None]:
        with refusing(f"the teacher {self.model!r}"):
            weight_files(self.model)
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.model, trust_remote_code=False)
            network = transformers.AutoModelForSequenceClassification.from_pretrained(
                self.model, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
            ).to(best_device())

        def chances(*texts: list[str]) -> Any:
            encoded = tokenizer(*texts, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
            return network(**encoded.to(network.device)).logits.softmax(-1).cpu()

        default = next((n for n, each in enumerate(choices) if each.casefold() in DEFAULTS), None)
        labels: list[int | None] = []
        for start in range(0, len(examples), BATCH):
            texts = [each.text for each in examples[start : start + BATCH]]
            if self._entailed is None:
                labels += [self._choices[number] for number in chances(texts).argmax(-1).tolist()]
            else:
                entailed = torch.full((len(texts), len(choices)), 0.5)
                for number in set(range(len(choices))) - {default}:
                    claims = [claim(question, choices[number], each.symbol) for each in examples[start : start + BATCH]]
                    entailed[:, number] = chances(texts, claims)[:, self._entailed]
                labels += entailed.argmax(-1).tolist()
            for _ in texts:
                advance()
        return labels


def claim(question: str, choice: str, symbol: str | None) -> str:
    """Words a choice as a statement that a text may entail."""
    if choice.casefold() in ("yes", "true"):
        asked = _YES_OR_NO.fullmatch(question.strip())
        return f"This news {asked[1].lower()} {asked[2]}." if asked else f"{question} Yes."
    if re.search(rf"\b{re.escape(choice)}\b", question, re.IGNORECASE):
        return f"This news is {choice} for {symbol or 'the stock'}."
    return f"This news is about {choice}."
