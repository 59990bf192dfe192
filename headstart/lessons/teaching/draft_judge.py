"""Teaches PARSE's judge: a head on the large model's state after a draft. The two models make the labels."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from headstart.chat.rules import judging
from headstart.chat.rules.prompt import Prompter
from headstart.engine.engine import Engine
from headstart.engine.model.chat_template import ChatTemplate
from headstart.engine.model.loader import Model
from headstart.engine.teaching.training import Progress
from headstart.lessons.rules import certification, heads
from headstart.lessons.rules.certification import Trial
from headstart.lessons.teaching.news_model import NewsModel
from headstart.lessons.teaching.readings import Prompt, read_all
from headstart.schemas.base import digest
from headstart.schemas.chat import ChatRequest
from headstart.schemas.errors import InvalidInput
from headstart.schemas.lessons import Head, Lesson, Report, Share
from headstart.sessions.answers.likeness import likeness_of
from headstart.sessions.prompt.branches import Branch

FOLDS = 5
FEWEST_OF_A_LABEL = 10
YES, NO = judging.CHOICES


@dataclass(frozen=True)
class Example:
    """One prompt's draft: for each cut, the large model's state there, and whether the draft is right so far."""

    states: Sequence[heads.State]
    right: Sequence[bool]


def check_enough(prompts: int, risk: float) -> None:
    if prompts < (needed := 2 * max(certification.windows_needed(risk), 2 * FEWEST_OF_A_LABEL)):
        raise InvalidInput(
            f"too few prompts: a risk of {risk * 100:g}% needs at least {needed} different ones, and usually four "
            f"times that. There are {prompts}: add some, or raise --risk"
        )


def teach(
    model: Model, requests: Sequence[ChatRequest], risk: float, max_tokens: int, data_dir: Path, progress: Progress
) -> Lesson:
    """Half of the prompts train the head, and the others certify it."""
    assert model.draft
    depth = NewsModel.of(model).depth
    examples = _labelled(model, requests, max_tokens, depth, data_dir, progress)
    random.Random(0).shuffle(examples)
    training, certifying = examples[::2], examples[1::2]
    right = sum(all(each.right) for each in training)
    if min(sum(any(each.right) for each in training), len(training) - right) < FEWEST_OF_A_LABEL:
        raise InvalidInput(
            f"the draft model agreed with the large one on {right} of {len(training)} prompts, and a judge needs "
            f"{FEWEST_OF_A_LABEL} right drafts and as many wrong ones: add prompts, or keep to lossless drafts"
        )
    held_out: list[Trial] = []
    for fold in range(FOLDS):
        others = [each for number, each in enumerate(training) if number % FOLDS != fold]
        held_out += _trials(_fitted(others, depth), training[fold::FOLDS])
    head = _fitted(training, depth)
    certificate = certification.certify(held_out, _trials(head, certifying), risk, certification.FINE_THRESHOLDS)
    told = [(each.messages[-1].content or "", None) for each in requests]
    return Lesson(
        key=judging.lesson_key(model.fingerprint),
        model=model.name,
        model_fingerprint=model.fingerprint,
        drafter=model.draft.fingerprint,
        created=datetime.now(UTC),
        about="draft",
        question=judging.QUESTION,
        choices=judging.CHOICES,
        cue=judging.CUE,
        labels="teacher",
        teacher=model.name,
        certificate=certificate,
        likeness=likeness_of(told, with_symbols=False),
        head=head,
        report=_report(held_out, right, certificate.threshold),
        files={},
    )


def _labelled(
    model: Model, requests: Sequence[ChatRequest], max_tokens: int, depth: int, data_dir: Path, progress: Progress
) -> list[Example]:
    """The large model reads a prompt once, for its own answer and for its states. Both models' work is kept."""
    assert model.draft
    decode, cue = model.tokenizer.decode, model.tokenizer.encode(judging.CUE)
    prompter = Prompter(ChatTemplate(model.tokenizer, model.response_parser), model.max_context)
    prompts = [prompter.prompt(each).tokens for each in requests]
    with Engine(model.draft) as small, progress("Drafting", len(prompts), "prompts") as advance:
        jobs: list[Prompt] = [(each[:-1], [Branch(each[-1:], max_tokens=max_tokens)]) for each in prompts]
        drafts = [reading.generated for (reading,) in read_all(small, jobs, data_dir, advance)]
    prefixes = [[draft[:cut] for cut in judging.cuts(draft, decode)] for draft in drafts]
    jobs = []
    for prompt, draft, starts in zip(prompts, drafts, prefixes, strict=True):
        own = Branch(prompt[-1:], max_tokens=judging.tokens_to_compare(len(draft)))
        jobs.append((prompt[:-1], [own, *(Branch(prompt[-1:] + each + cue, state_after=depth) for each in starts)]))
    with Engine(replace(model, draft=None)) as large, progress("Answering", len(jobs), "prompts") as advance:
        readings = read_all(large, jobs, data_dir, advance)
    examples = []
    for request, starts, (answer, *judged) in zip(requests, prefixes, readings, strict=True):
        asked = request.messages[-1].content or ""
        right = [judging.is_right(decode(each), decode(answer.generated), asked) for each in starts]
        examples += [Example([heads.kept(each.state) for each in judged], right)] if starts else []
    return examples


def _fitted(examples: Sequence[Example], depth: int) -> Head:
    states = [state for each in examples for state in each.states]
    labels = [int(not right) for each in examples for right in each.right]
    return heads.fit(states, labels, len(judging.CHOICES), depth, digest(labels))


def _trials(head: Head, examples: Sequence[Example]) -> list[Trial]:
    """A draft's cuts stand or fall together, so a prompt is one trial: that of the prefix which would be kept."""
    trials = []
    for each in examples:
        if best := judging.candidate(heads.readings(head, each.states)):
            trials.append(Trial(YES, YES, YES if each.right[best.place] else NO, best.gap, admissible=True))
        else:
            trials.append(Trial(NO, NO, YES if any(each.right) else NO, 0, admissible=False))
    return trials


def _report(held_out: Sequence[Trial], whole_drafts_right: int, threshold: float | None) -> Report:
    count, kept = len(held_out), [] if threshold is None else certification.accepted(held_out, threshold)
    shares = {
        "right": Share(count=certification.accuracy(held_out).count, of=count),
        "commonest_class": Share(count=max(whole_drafts_right, count - whole_drafts_right), of=count),
        "certified": Share(count=len(kept), of=count),
        "certified_wrong": Share(count=sum(each.label == NO for each in kept), of=len(kept)),
    }
    return Report.empty(count).model_copy(update=shares)
