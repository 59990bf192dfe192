"""The token layout of a stream session.

    [ system region ][ records in the window ][ summary ]┬[ header ]
                                                         └[ question ][ header ]

Each piece, and each record, is tokenized alone. So an append never changes the tokens before it, and the ids
cannot depend on how the records were batched.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from itertools import chain

from headstart.schemas.base import EPOCH, digest
from headstart.schemas.lessons import Lesson
from headstart.schemas.profile import Profile
from headstart.schemas.queries import DEFAULT_MAX_TOKENS, Question
from headstart.schemas.records import Bar, Headline
from headstart.sessions.prompt import wording
from headstart.sessions.prompt.branches import Branch, Tokenizer, Tokens
from headstart.sessions.prompt.headline import HeadlineLayout
from headstart.sessions.state import window

LINES_KEPT = 8192
SAMPLE_BARS = (
    Bar(time=EPOCH, open=101.5, high=103.25, low=99, close=102.75, volume=48600),
    Bar(time=EPOCH, open=102.75, high=104, low=98.5, close=99.1, volume=51200),
)


def question_key(trend_key: str, question: Branch) -> str:
    return f"{trend_key}-{digest(question.tokens, question.choices)}"


def _headline_line(tokenizer: Tokenizer, profile: Profile, text: str) -> Tokens:
    return tokenizer.encode(wording.headline_text(text))[: profile.headlines.tokens] + tokenizer.encode("\n")


class Trunks:
    """Tokenizes one session's windows. A new version mostly adds a bar to its window and to the next hop's."""

    def __init__(self, profile: Profile, system: Tokens, line: Callable[[Bar | Headline], Tokens]) -> None:
        self._profile = profile
        self._system = system
        self._line = line
        self._recent: list[tuple[list[Bar | Headline], Tokens]] = []

    @cached_property
    def of_bars(self) -> "Trunks":
        """Does the same for the session's windows without their headlines."""
        return Trunks(self._profile, self._system, self._line)

    def records(self, bars: Sequence[Bar], headlines: Sequence[Headline]) -> Tokens:
        records = window.merged(bars, headlines, self._profile)
        recent = self._recent
        starts = (each for each in recent if each[0] and _starts_with(records, each[0]))
        known, tokens = start = next(starts, ([], self._system))
        tokens += tuple(chain.from_iterable(map(self._line, records[len(known) :])))
        self._recent = [(records, tokens), *(each for each in recent if each is not start)][:2]
        return tokens


def _starts_with(records: list[Bar | Headline], start: list[Bar | Headline]) -> bool:
    """Two windows that differ mostly do so in their first time, which is quicker to compare than a record."""
    return bool(records) and records[0].time == start[0].time and records[: len(start)] == start


class Layout:
    def __init__(self, tokenizer: Tokenizer, profile: Profile) -> None:
        self.profile = profile
        self._encode = tokenizer.encode
        self.decode = tokenizer.decode
        self._header = lru_cache(4)(partial(tokenizer.header, profile.system))
        self._system = tokenizer.opening(profile.system, wording.heading(profile))
        self._text = lru_cache(LINES_KEPT)(tokenizer.encode)
        self._headline = lru_cache(LINES_KEPT)(partial(_headline_line, tokenizer, profile))
        self._trunks = Trunks(profile, self._system, self._line)
        self.headline = HeadlineLayout(tokenizer)
        self.header = self._choose("", profile.lead_in, profile.trend_choices)
        self.trend = self._choose(profile.trend_question, profile.lead_in, profile.trend_choices)

    def records(self, bars: Sequence[Bar], headlines: Sequence[Headline] = ()) -> Tokens:
        """The system region, and the bars with the headlines between them."""
        return self._trunks.records(bars, headlines)

    def trunks(self) -> Trunks:
        """Gives what does the same for one session, and remembers its last windows."""
        return Trunks(self.profile, self._system, self._line)

    def summary(self, bars: Sequence[Bar]) -> Tokens:
        return self._text(wording.summary(bars, self.profile))

    def trunk(self, bars: Sequence[Bar], headlines: Sequence[Headline] = ()) -> Tokens:
        return self.records(bars, headlines) + self.summary(bars)

    def question(self, query: Question) -> Branch:
        """The branch for anything but a trend query."""
        text = query.question or self.profile.trend_question
        if query.choices:
            return self._choose(wording.choice_question(text, query.choices), wording.CHOICE_LEAD_IN, query.choices)
        return Branch(self._encode(text) + self._header(), max_tokens=query.max_tokens or DEFAULT_MAX_TOKENS)

    def taught(self, lesson: Lesson) -> Branch:
        """A lesson about the window needs none of its question's words, only a few tokens for its adapter to act on."""
        return Branch(self._encode(lesson.cue), adapter=lesson.id)

    def calibration_key(self, model_fingerprint: str, question: Branch | None = None) -> str:
        """Gives the key of the trend, or of one choice question, whose key then starts with the trend's.

        It names the prompt by its tokens, so settings that leave those alone don't orphan a calibration.
        """
        profile = self.profile
        sample = self.trunk(SAMPLE_BARS), self.header.tokens, self.trend.tokens, self.header.choices
        figures = profile.figures if profile.summary else ()
        key = digest(model_fingerprint, sample, figures, profile.window, profile.hop, float(profile.flat_band))
        return question_key(key, question) if question else key

    def _line(self, record: Bar | Headline) -> Tokens:
        if isinstance(record, Bar):
            return self._text(wording.bar_line(record, self.profile))
        return self._headline(record.text)

    def _choose(self, question: str, lead_in: str, choices: Sequence[str]) -> Branch:
        # The space belongs to the choice's first token, not to the lead-in.
        lead_in = lead_in.rstrip()
        tokens = self._encode(question) + self._header(lead_in)
        return Branch(tokens, tuple(self._encode(f" {choice}" if lead_in else choice) for choice in choices))
