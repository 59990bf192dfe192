"""Which column holds which field, by the names that vendors give them in the common languages."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from headstart.ingest.files.context import FileContext

Columns = dict[str, int]
"""A position for each field. `clock` is the time of day, where that has a column of its own."""

# The best name comes first.
_SYNONYMS = {
    "symbol": """symbol symbols ticker tickers tckrsymb sym productid pair instrument symbole simbolo code
        тикер 代码""",
    "time": """tsevent datetime opentime timeopen gmttime localtime timestamp date tradedate traddt datum
        fecha data dato tarih дата 日期 日付 날짜 time transacttime zeit uhrzeit heure hora ora czas tijd
        время 时间 時刻 unix unixtime epoch ts t day starttime start begin observationdate publishedat
        published createdat index indexlevel""",
    "open": """open openprice opening opnpric eroffnung eroffnungskurs eroffn erster ouverture ouv apertura
        abertura otwarcie acilis откр открытие 开盘 开盘价 始値 시가 o""",
    "high": """high highprice hghpric hoch hochst hochstkurs tageshoch haut plushaut maximo maxima massimo
        max hoog najwyzszy yuksek макс максимум 最高 最高价 高 高値 고가 h""",
    "low": """low lowprice lwpric tief tiefst tiefstkurs tagestief bas plusbas minimo minima min laag
        najnizszy dusuk мин минимум 最低 最低价 低 安値 저가 l""",
    "close": """close closeprice closelast closing closingprice clspric schluss schlusskurs cloture
        fermeture cierre fechamento chiusura slot slotkoers zamkniecie kapanis закрытие 收盘 收盘价 終値 종가
        settle last lastprice zuletzt letzter dernier ultimo laatste ostatnio simdi adjclose
        adjustedclose c""",
    "price": """price tradeprice px kurs preis cours prix precio preco prezzo koers cena цена 价格 value p""",
    "volume": """volume tickvol tickvolume vol totalvolume ttltrdqnty tottrdqty ttltradgvol sharestraded
        volumen stucke volumi wolumen hacim объем 成交量 交易量 出来高 거래량 v""",
    "size": "size qty quantity amount menge cantidad quantite",
    "id": "tradeid aggtradeid id",
    "text": "headline text title schlagzeile titre titular",
    "venue": "publisherid venue exchange series",
}
SYNONYMS = {field: names.split() for field, names in _SYNONYMS.items()}
KNOWN = {name for names in SYNONYMS.values() for name in names}
OF_BARS = "open", "high", "low", "close", "volume"
# These turn a name into another quantity's, as in "Prev Close" and "Close Time".
QUALIFIERS = frozenset(
    [
        "prev",
        "previous",
        "adj",
        "adjusted",
        "time",
        "date",
        "interest",
        "int",
        "quote",
        "taker",
        "change",
        "chg",
        "week",
        "avg",
        "ask",
    ]
)
CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s*([ap]\.?m\.?)?\s*\S*|\d{1,6}", re.IGNORECASE)
# Beside a date, small numbers under these names are no time of day.
COUNTERS = "day", "index", "indexlevel"
HOW_TO_NAME = "name them with --columns, such as time,open,high,low,close,-,volume or close=Last"


@lru_cache(4096)
def _words(name: str) -> tuple[str, ...]:
    """Splits a name into words, without case, accents, punctuation, numbering, or a unit in brackets."""
    bare = re.sub(r"(?<=\w)\s*(\(.*\)|\[.*\])", "", name.casefold())
    letters = "".join(c for c in unicodedata.normalize("NFKD", bare) if not unicodedata.combining(c))
    return tuple(re.findall(r"[^\W\d_]+", unicodedata.normalize("NFC", letters).replace("ı", "i")))  # noqa: RUF001


def plain(name: str) -> str:
    return "".join(_words(name))


def known_names(names: Iterable[str]) -> int:
    return sum(plain(name) in KNOWN for name in names)


def is_header(names: Sequence[str]) -> bool:
    return len(names) > 1 and any(_matches(names, field) for field in ("close", "price", "text"))


def columns_by_name(names: Sequence[str], sample: Sequence[str], context: FileContext, line: int) -> Columns:
    """`sample` is a row of data. It tells a time of day from a whole time."""
    given = named_by_user(names, context)
    if context.hints.columns and "=" not in context.hints.columns:
        return given
    columns = _time_columns(names, [*sample, *[""] * len(names)]) if "time" not in given else {}
    for field in SYNONYMS.keys() - {"time", *given}:
        if found := [index for index in _matches(names, field) if index not in given.values()]:
            if field in ("close", "price") and len(found) > 1 and _same_rank(names, *found[:2]):
                raise context.refusal(f"two columns could be the {field}: {HOW_TO_NAME}", line)
            columns[field] = found[0]
    if "time" not in columns | given and names and not plain(names[0]):
        columns["time"] = 0  # an index without a name
    if len(names) == 2 and list(columns | given) == ["time"]:
        columns["close"] = 1 - (columns | given)["time"]
    return _of_one_kind(columns, given, names)


def check_complete(columns: Columns, names: Sequence[str], context: FileContext, line: int | None) -> None:
    for needed, fields in (("time", {"time"}), ("close", {"close", "price", "text"})):
        if not fields & columns.keys():
            raise context.refusal(f"no column holds the {needed}, among {', '.join(names)!r:.150}: {HOW_TO_NAME}", line)


def named_by_user(names: Sequence[str], context: FileContext) -> Columns:
    """Reads --columns: every column's field in order, or some fields with their column's name or number."""
    columns, folded = {}, [name.strip().casefold() for name in names]
    for position, part in enumerate((context.hints.columns or "").split(",")):
        field, _, wanted = (each.strip().casefold() for each in part.partition("="))
        if field in ("", "-", "_"):
            continue
        if field == "date" or (field == "time" and "time" in columns):
            field = "clock" if "time" in columns else "time"
        if field not in (*SYNONYMS, "clock") or field in columns:
            raise context.refusal(
                f"--columns takes each of {', '.join(SYNONYMS)} and clock at most once, not {field!r}"
            )
        if wanted:
            position = folded.index(wanted) if wanted in folded else int(wanted) - 1 if wanted.isdecimal() else -1
        if not 0 <= position < len(names):
            raise context.refusal(f"--columns: there is no column {wanted or position + 1} for the {field}")
        columns[field] = position
    return columns


def _matches(names: Sequence[str], field: str) -> list[int]:
    """Best first. Failing a whole name, its first or last word will do, as in "Volume BTC" and "AAPL.Close"."""
    whole = [index for synonym in SYNONYMS[field] for index, name in enumerate(names) if plain(name) == synonym]
    if whole or field not in (*OF_BARS, "time", "price"):
        return whole
    loose = {"date", "time"} if field == "time" else {field}
    return [
        index
        for index, words in enumerate(map(_words, names))
        if words
        and loose & {words[0], words[-1]}
        and not QUALIFIERS & set(words) - loose
        and plain(names[index]) not in KNOWN
    ]


def _same_rank(names: Sequence[str], first: int, second: int) -> bool:
    return plain(names[first]) == plain(names[second]) or plain(names[first]) not in KNOWN


def _time_columns(names: Sequence[str], sample: Sequence[str]) -> Columns:
    found = _matches(names, "time")
    clocks = [index for index in found if CLOCK.fullmatch(sample[index].strip())]
    if not (dates := [index for index in found if index not in clocks] or found):
        return {}
    if with_clock := [index for index in dates if ":" in sample[index] and index not in clocks]:
        return {"time": with_clock[0]}
    if clocks := [index for index in clocks if index != dates[0] and plain(names[index]) not in COUNTERS]:
        return {"time": dates[0], "clock": clocks[0]}
    epochs = [index for index in dates if re.fullmatch(r"\d{9,}(\.\d*)?", sample[index].strip())]
    return {"time": (epochs or dates)[0]}


def _of_one_kind(columns: Columns, given: Columns, names: Sequence[str]) -> Columns:
    """A price is a trade's where something says so, and otherwise a bar's close."""
    if given.keys() & {"close", "price", "text"}:
        columns = {field: index for field, index in columns.items() if field not in ("close", "price", "text")}
    columns |= given
    traded = "price" in given or "size" in columns or bool({"side", "tradeid"} & set(map(plain, names)))
    if "price" in columns and "close" not in columns and (not traded or "high" in columns):
        columns["close"] = columns.pop("price")
    if "close" in columns:
        dropped = {"price", "size", "id", "text"}
    elif "price" in columns:
        dropped = {*OF_BARS, "text"}
        if "volume" in columns:
            columns.setdefault("size", columns["volume"])
    else:
        dropped = {*OF_BARS, "size", "id", "venue"}
    return {field: index for field, index in columns.items() if field not in dropped}
