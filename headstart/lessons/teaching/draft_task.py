"""The lesson for PARSE's judge."""

from typing import Any

from headstart.chat.rules import judging
from headstart.engine.model.loader import Model
from headstart.engine.teaching import recipes
from headstart.engine.teaching.network import LabelledPrompt
from headstart.lessons.rules.history import LabelledDraft
from headstart.lessons.rules.scoring import Labelled
from headstart.lessons.teaching.lesson import Task
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Question
from headstart.sessions.prompt.branches import Branch


class DraftTask(Task):
    """An example is a chat of one turn, whose reply is cut short. As with a window, the adapter acts on a cue alone."""

    def __init__(self, model: Model) -> None:
        query = Question(question=judging.QUESTION, choices=judging.CHOICES)
        super().__init__(model, Profile(), query, with_symbols=False)
        self.recipe, self.cue, self.key = recipes.DRAFT, judging.CUE, judging.lesson_key(model.fingerprint)

    def prompt(self, example: Labelled) -> LabelledPrompt:
        assert isinstance(example, LabelledDraft)
        tokenizer = self.model.tokenizer
        trunk = tokenizer.opening("", example.text) + tokenizer.header("") + tokenizer.encode(example.draft)
        return LabelledPrompt(trunk, tokenizer.encode(self.cue), {len(trunk): example.label})

    def untaught(self, example: Labelled) -> Branch:
        return judging.branch(self.model.tokenizer)

    def text(self, example: Labelled) -> str:
        assert isinstance(example, LabelledDraft)
        return f"{example.text} {example.draft}"

    def description(self) -> dict[str, Any]:
        return super().description() | {"about": "draft"}
