import pytest

from headstart.ingest.files import labelled_text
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
