"""Notes: what a desk knows beyond the window."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, StringConstraints, model_validator

from headstart.schemas.base import Count, Name, Schema, Time, absent, digest

MAX_NOTES = 250_000
MAX_NOTE_LENGTH = 2000
MAX_NOTE_SYMBOLS = 16
MAX_RECALL = 100
# So many of the longest notes fit into a request.
NOTES_A_REQUEST = 50
MAX_PAGE = 1000

RecallAs = Literal["kv", "text"]
Recall = Annotated[Count, Field(ge=0, le=MAX_RECALL, description="How many notes to put before the question.")]
NoteText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NOTE_LENGTH)]
Symbols = Annotated[
    tuple[Name, ...],
    Field(max_length=MAX_NOTE_SYMBOLS, fail_fast=True),
    AfterValidator(lambda given: tuple(sorted(set(given)))),
]


class NoteContent(Schema):
    text: NoteText
    symbols: Symbols = Field((), description="Only these symbols' sessions recall it. All by default.")
    time: Time | None = Field(None, description="When it was written. The model is shown its date.")


class Note(NoteContent):
    id: Name


class NewNote(NoteContent):
    id: Name | None = Field(None, description="By default it is made from the content, so a repeat adds nothing.")

    def named(self) -> Note:
        made = digest(self.text, self.symbols, self.time and self.time.isoformat())
        return Note(id=self.id or made, text=self.text, symbols=self.symbols, time=self.time)


class NoteBatch(Schema):
    notes: list[NewNote] = Field(min_length=1, max_length=MAX_PAGE, fail_fast=True)

    @model_validator(mode="after")
    def _has_one_note_for_an_id(self) -> Self:
        seen: dict[str, NewNote] = {}
        for note in self.notes:
            if note.id and seen.setdefault(note.id, note) != note:
                raise ValueError(f"notes: two different notes have the id {note.id!r}")
        return self


class StoredNote(Schema):
    format: Literal[2] = 2
    note: Note
    stored_at: int = Field(description="Microseconds since 1970. It orders notes that have the same time, or none.")


class NoteIds(BaseModel):
    ids: list[str]


class NotePage(BaseModel):
    notes: list[Note]
    damaged: dict[str, str] | None = Field(None, exclude_if=absent, description="The cause, by id.")
    next: str | None = Field(description="Gives the following page.")


class DeletedNote(BaseModel):
    id: str
