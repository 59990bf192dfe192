"""Encodings, workbooks, Parquet and Feather."""

import io
import zipfile
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import feather

from headstart.schemas.errors import InvalidInput
from tests.ingest.files.test_layouts import BARS, FIGURES, parquet

RUSSIAN = "Центральный банк сохранил ключевую ставку", "Акции нефтяных компаний выросли на открытии торгов"
SHEET = [["Date", "Open", "High", "Low", "Close", "Volume"]]
SHEET += [[date(2024, 3, day), *figures] for day, figures in zip((13, 14), FIGURES, strict=True)]


def headlines(*texts):
    return "time,headline\n" + "".join(f"2024-03-{10 + day},{text}\n" for day, text in enumerate(texts))


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def with_sheet(change):
    """A workbook whose sheet no spreadsheet would write."""
    given = zipfile.ZipFile(io.BytesIO(workbook(A=SHEET)))
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as changed:
        for name in given.namelist():
            changed.writestr(name, change(given.read(name)) if name.endswith("sheet2.xml") else given.read(name))
    return saved.getvalue()


def feathered(compression="zstd", **columns):
    feather.write_feather(pa.table(columns), saved := io.BytesIO(), compression, chunksize=10**8)
    return saved.getvalue()


def test_headlines_are_decoded_by_their_own_words_however_late_they_come(read):
    texts = ["Plain English words"] * 15 + list(RUSSIAN)
    assert read.column("text", headlines(*texts).encode("cp1251")) == texts


def test_a_stray_byte_never_garbles_the_rest(read):
    content = headlines("Société Générale relève ses prévisions", "Nestlé déçoit", "Caf? opens").encode()
    content = content.replace(b"?", b"\xe9")
    with pytest.raises(InvalidInput, match="only some of its lines are UTF-8: give --encoding utf-8"):
        read(content)
    assert read.column("text", content, encoding="utf-8")[1:] == ["Nestlé déçoit", "Caf\ufffd opens"]


def test_an_encoding_that_is_never_guessed_can_be_given(read):
    assert read.column("text", headlines(*RUSSIAN).encode("koi8-r"), encoding="koi8-r") == list(RUSSIAN)


def test_a_workbooks_tables_are_read_and_its_notes_are_passed_over(read):
    assert read(workbook(Prices=[["Daily prices"], [], *SHEET]), "SPY.xlsx") == BARS
    longer = [*SHEET, [datetime.fromisoformat("2024-03-15T16:30"), 1, 1, 1, 1300]]
    records = read(workbook(Notes=[["Made on", date(2024, 4, 1)]], AA=longer, BB=longer), "two.xlsx")
    assert [(each["symbol"], each["time"]) for each in records[-2:]] == [
        (s, "2024-03-15T16:30:00Z") for s in ("AA", "BB")
    ]
    assert "ignored the sheet(s) Notes" in read.said


def test_a_damaged_workbook_is_refused(read):
    with pytest.raises(InvalidInput, match="this workbook cannot be read"):
        read(with_sheet(lambda xml: xml[: xml.rindex(b"<v>")]))


@pytest.mark.parametrize("save", [parquet, feathered])
def test_nested_and_categorical_columns_are_read(read, save):
    head = pa.array([{"ts": 1710288000, "ticker": "A"}])
    (record,) = read(save(head=head, side=pa.array(["buy"]).dictionary_encode(), price=[1.5], blob=[b"\xff"]))
    assert record == {"symbol": "A", "time": "2024-03-13T00:00:00Z", "price": 1.5}


def wide_rows(xml):
    rows = b"".join(b'<row r="%d"><c r="XFD%d"><v>1</v></c></row>' % (n, n) for n in range(9, 3000))
    return xml.replace(b"</sheetData>", rows + b"</sheetData>")


def repeated_text():
    return pa.DictionaryArray.from_arrays(pa.repeat(0, 40_000), ["word " * 200_000])


BOMBS = {
    "a padded sheet": lambda: with_sheet(lambda xml: xml + b" " * 20_000_000),
    "cells far apart": lambda: with_sheet(wide_rows),
    "Feather in zstd": lambda: feathered(time=pa.repeat(1710288000, 3_000_000), close=pa.repeat(1.0, 3_000_000)),
    "Feather of nothing": lambda: feathered(time=pa.nulls(10**8), close=pa.nulls(10**8)),
    "one text in every row of Feather": lambda: feathered(time=pa.repeat(1710288000, 40_000), text=repeated_text()),
    "and of Parquet": lambda: parquet(time=pa.repeat(1710288000, 40_000), text=repeated_text()),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_what_expands_past_the_limit_is_refused(read, bomb):
    with pytest.raises(InvalidInput, match="times its size"):
        read(BOMBS[bomb]())


def test_a_workbook_of_the_old_kind_is_read(read):
    assert read((Path(__file__).with_name("cases") / "old_workbook.xls").read_bytes(), "SPY.xls") == BARS
