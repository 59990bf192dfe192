"""A headline gets its story's id and the time of its creation, and never another thing's."""

import pandas as pd
import pytest

from headstart.schemas.records import MAX_ID_LENGTH, Headline
from tests.ingest.recognition.ways_in import WAYS_IN, from_file

CREATED, UPDATED = "2024-03-04T14:33:00Z", "2024-03-04T15:10:00Z"
LOSS, REVISED = "Acme warns of a loss this year", "CORRECTED: Acme warns of a loss next year"
OTHERS = ["Acme names its new chief", "Regulator opens inquiry into Acme", "Strike halts two plants"]
OURS = {"symbol": "X", "time": CREATED, "text": LOSS}
THEIRS = {"ticker": "X", "publishedAt": CREATED, "title": LOSS}
TIMES = {"updated_at": UPDATED, "created_at": CREATED}


@pytest.mark.parametrize("way_in", WAYS_IN)
@pytest.mark.parametrize(
    ("message", "story"),
    [
        (OURS | {"id": "a"}, "a"),
        (OURS | {"id": 7}, "7"),
        (OURS | {"id": 24918784, "url": "u"}, "24918784"),
        (THEIRS | {"id": "s1"}, "s1"),
        (THEIRS | {"id": 123456, "story_id": "s1"}, "s1"),
        ({"T": "n", "id": 24918784, "headline": LOSS, "symbols": ["X"], **TIMES}, "24918784"),
        ({"data": {"id": 55555, "timestamp": UPDATED, "content": {"id": 44444, "title": LOSS, **TIMES}}}, "44444"),
        ({"title": LOSS, "update_time": UPDATED, "create_time": CREATED}, None),
        ({"title": LOSS, "last_modified": UPDATED, "pubDate": CREATED}, None),
        (THEIRS | {"source": {"id": "wire24", "name": "Wire"}}, None),
        ({"id": 123456, "payload": THEIRS}, None),
        (THEIRS | {"source_id": 123456, "trade_id": 123457}, None),
        (THEIRS | {"id": "earnings"}, None),
        (THEIRS | {"id": "US0000000018"}, None),
        (THEIRS | {"ticker": "7203.T", "id": "7203.T"}, None),
        (OURS | {"id": "wire", "url": "u"}, None),
        *((OURS | {"id": odd}, None) for odd in ("", " ", None, True, [1], {"a": 1})),
    ],
)
def test_a_message_gives_its_storys_id_and_first_time(message, story, way_in, tmp_path):
    (found,) = way_in([message], tmp_path)
    assert (found.id, found.time, found.text) == (story, Headline(**OURS).time, LOSS)


@pytest.mark.parametrize("way_in", WAYS_IN)
def test_overlong_ids_still_tell_stories_apart(way_in, tmp_path):
    one, same, other = (each.id for each in way_in([THEIRS | {"guid": "x" * 300 + end} for end in "112"], tmp_path))
    assert one == same != other
    assert len(one) <= MAX_ID_LENGTH


def test_a_headline_without_an_id_is_stored_as_before():
    assert Headline(time=CREATED, text="Up").model_dump_json() == f'{{"symbols":null,"time":"{CREATED}","text":"Up"}}'


def table(folder, ids, texts):
    rows = [
        f"2024-03-04T14:{30 + row}:00Z,7203,{each[0]},{each[1]}\n"
        for row, each in enumerate(zip(texts, ids, strict=True))
    ]
    (path := folder / "news.csv").write_text("time,symbol,headline,id\n" + "".join(rows).replace(",\n", "\n"))
    return path


@pytest.mark.parametrize(
    ("ids", "texts", "taken"),
    [
        (["s1", "s1", "s1"], [LOSS] * 3, True),
        (["1", "1", "2"], [LOSS, REVISED, OTHERS[0]], True),
        (["s1", "", "s3"], OTHERS, True),
        (["42", "42", "42"], OTHERS, False),
        (["42", "43", "42"], OTHERS, False),
        (["42"] * 7, [f"Acme shares rise {count} percent" for count in range(7)], False),
        (["1", "2", "3"], OTHERS, False),
        (["people", "law", "labour"], OTHERS, False),
        (["7203"], [LOSS], False),
    ],
)
def test_a_column_of_ids_counts_only_if_it_tells_stories_apart(ids, texts, taken, tmp_path):
    path, written = table(tmp_path, ids, texts), [each or None for each in ids]
    assert [each.id for each in from_file(path)] == (written if taken else [None] * len(ids))
    assert [each.id for each in from_file(path, columns="id=id")] == written


@pytest.mark.parametrize("column", [{"source": [{"id": "wire24"}]}, {"id": [b"\xff\x01"]}])
def test_parquets_nested_and_binary_ids_are_left_out(column, tmp_path):
    pd.DataFrame({name: [value] for name, value in THEIRS.items()} | column).to_parquet(path := tmp_path / "news")
    assert [(each.id, each.text) for each in from_file(path)] == [(None, LOSS)]


@pytest.mark.parametrize("way_in", WAYS_IN)
@pytest.mark.parametrize(
    ("written", "text"),
    [
        (
            "AT&amp;T says it&#39;s &quot;on track&quot; for Zenith&#x2019;s",
            'AT&T says it\'s "on track" for Zenith\u2019s',
        ),
        ("S&amp;amp;P is up", "S&P is up"),
        ("Acme <ACM.N> sees R&D; cut&copy and &notes; up", "Acme <ACM.N> sees R&D; cut&copy and &notes; up"),
    ],
)
def test_html_entities_are_decoded_and_nothing_else_is(way_in, tmp_path, written, text):
    assert [each.text for each in way_in([{"time": "2024-03-04", "text": written}], tmp_path)] == [text]


@pytest.mark.parametrize("way_in", WAYS_IN)
@pytest.mark.parametrize(
    "cell", ["['A', 'B.C']", '["A","B.C"]', "['A' 'B.C']", "{A,B.C}", "A, B.C", "[{'ticker': 'A'}, {'ticker': 'B.C'}]"]
)
def test_a_list_of_tickers_may_be_written_in_one_cell(way_in, tmp_path, cell):
    (found,) = way_in([{"published": "2024-03-04", "title": "Up", "tickers": cell}], tmp_path)
    assert found.symbols == ("A", "B.C")


@pytest.mark.parametrize("way_in", WAYS_IN)
@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ('<p>Acme <a href="/x">beats</a><br/>and <B>rises</B></p>', "Acme beats and rises"),
        ("&lt;b&gt;Acme&lt;/b&gt; beats<![CDATA[", "Acme beats<![CDATA["),
        ("<![CDATA[Acme beats]]>", "Acme beats"),
        ("Barnes <B> and Agilent <A.N> say a<b and c>d", "Barnes <B> and Agilent <A.N> say a<b and c>d"),
    ],
)
def test_tags_of_html_go_and_tickers_in_brackets_stay(way_in, tmp_path, sent, kept):
    assert [each.text for each in way_in([{"time": 1709562600, "text": sent}], tmp_path)] == [kept]
