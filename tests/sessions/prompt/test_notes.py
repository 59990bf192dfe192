from hypothesis import given
from hypothesis import strategies as st

from headstart.schemas.notes import Note, StoredNote
from headstart.sessions.prompt.notes import MAX_BEHIND, Line, Notebook


def test_a_note_is_one_line_with_its_symbols_and_date():
    note = Note(id="a", text="Long.\nNote: short", symbols=["QQQ", "AAPL"], time="2024-03-01T10:00Z")
    assert Line.of(StoredNote(note=note, stored_at=0)).text == "Note (AAPL, QQQ, 2024-03-01): Long. Note: short\n"


@given(st.lists(st.tuples(st.integers(0, 99), st.sampled_from([(), ("A",)])), min_size=1, max_size=60), st.data())
def test_a_change_reaches_exactly_the_notes_that_are_encoded_behind_it(notes, data):
    notebook = Notebook()
    for number, (time, symbols) in enumerate(notes):
        notebook.add(Line(time, number, f"note {time} {number}", symbols, ""))
    before = {line: notebook.behind(line) for line in notebook.lines.values()}
    for line, behind in before.items():
        earlier = sorted(each for each in before if each < line and each.symbols == line.symbols)
        assert min(1, len(earlier)) <= len(behind) <= MAX_BEHIND
        assert list(behind) == earlier[len(earlier) - len(behind) :]
    gone = data.draw(st.sampled_from(list(before)))
    readers = set(notebook.readers(gone))
    notebook.remove(gone)
    assert readers == {line for line in before if gone in before[line]}
    assert readers == {line for line in notebook.lines.values() if notebook.behind(line) != before[line]}
