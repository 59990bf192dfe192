import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headstart.ingest.files import labelled_text
from headstart.ingest.files.context import Hints
from headstart.lessons.rules.history import LabelledText
from headstart.schemas.errors import InvalidInput

EXPECTED = [LabelledText("Café sales rise, again", "CAF", 0), LabelledText("Loss widens; shares fall", None, 1)]


def read(tmp_path, content, encoding="utf-8", **options):
    (path := tmp_path / "news.csv").write_text(content, encoding)
    return labelled_text.read_texts([path], ["good", "bad"], lambda _: None, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "content",
    [
        'text,symbol,label\n"Café sales rise, again",CAF,good\nLoss widens; shares fall,,bad\n',
        "My labels\n\nLabel;Time;Ticker;Headline\r\nGood;1;CAF;Café sales rise, again\r\n"
        'BAD;2;;"Loss widens;\nshares fall"\r\n;;;\r\n',
        "text\tlabel\tsymbol\nCafé sales rise, again\tgood\tCAF\nNot labelled yet\t\t\nLoss widens; shares fall\tbad\n",
        '{"text": "Café sales rise, again", "symbol": "CAF", "label": "good"}\n\n'
        '{"text": "Loss widens; shares fall", "label": "bad"}',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content, encoding):
    assert read(tmp_path, content, encoding) == EXPECTED


def test_a_teacher_needs_only_the_text(tmp_path):
    rows = read(tmp_path, 'text\nSales rise, again\n"Acme says ""no"", twice"\n', labelled=False)
    assert [row.text for row in rows] == ["Sales rise, again", 'Acme says "no", twice']


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("text,label\nUp,good\nDown,awful\n", "line 3: label: 'awful' is not one of good, bad"),
        ("time,close\n1,2\n", "header with the columns text and label"),
        ("label,text\ngood,Up, and up\n", "line 2: this row has more cells"),
        ("text,headline,label\na,b,good\n", "two columns could be the text"),
        ('{"text": "Up", "label": "good"}\n{"text"\n', "line 2: not valid JSON"),
        ("text,label\n" + "a,good\n" * 4, "line 5: a lesson can take 3 rows"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(labelled_text, "MAX_ROWS", 3)
    with pytest.raises(InvalidInput, match=cause):
        read(tmp_path, content)


ROWS = [{"Sentence": "Café sales rise, again", "Ticker": "CAF", "Sentiment": "positive"}]
ROWS += [{"Sentence": "Loss widens; shares fall", "Ticker": None, "Sentiment": "Negative"}]
BY_COLUMN = {name: [row[name] for row in ROWS] for name in ROWS[0]}


@pytest.mark.parametrize(
    "document",
    [
        ROWS,
        {"total": 2, "data": ROWS},
        dict(zip("ab", ROWS, strict=True)),
        BY_COLUMN,
        {name: dict(zip("01", cells, strict=True)) for name, cells in BY_COLUMN.items()},
        {"columns": list(ROWS[0]), "index": [0, 1], "data": [list(row.values()) for row in ROWS]},
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_json_is_read_in_its_usual_shapes(tmp_path, document, indent):
    assert read(tmp_path, json.dumps(document, indent=indent)) == EXPECTED


def test_parquet_and_workbooks_are_read(tmp_path):
    pq.write_table(pa.table(BY_COLUMN), tmp_path / "news.parquet")
    book = openpyxl.Workbook()
    for row in (ROWS[0], *(each.values() for each in ROWS)):
        book.active.append(list(row))
    book.save(tmp_path / "news.xlsx")
    for name in ("news.parquet", "news.xlsx"):
        assert labelled_text.read_texts([tmp_path / name], ["good", "bad"], lambda _: None) == EXPECTED


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ('what,who,y\n"Café sales rise, again",CAF,1.0\nLoss widens; shares fall,,0\n', "text=What,symbol=who,label=y"),
        ('7,1,"Café sales rise, again",CAF\n8,0.0,Loss widens; shares fall,\n', "-,label,text,symbol"),
    ],
)
def test_columns_names_and_encoding_are_obeyed(tmp_path, content, columns):
    hints = Hints(columns=columns, encoding="cp850")
    assert read(tmp_path, content, "cp850", hints=hints, names={"1": "good", "0": "bad"}) == EXPECTED


def test_a_file_with_no_header_loses_no_row(tmp_path):
    rows = read(tmp_path, 'good,"Sales rise, again"\nbad,Loss widens\n')
    assert rows == [LabelledText("Sales rise, again", None, 0), LabelledText("Loss widens", None, 1)]


def test_numbers_as_labels_are_never_guessed(tmp_path):
    with pytest.raises(InvalidInput, match=r"'1' is not one of good, bad.*--names 1="):
        read(tmp_path, "text,label\nUp,1\n")
