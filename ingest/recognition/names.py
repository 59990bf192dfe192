"""The names that vendors give to fields in the common languages. They are hints, which values can overrule."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

# Words under these names are symbols, but such a column may hold something else, as a stock's price.
_HOLDERS = "stock stocks asset assets security coin crypto cryptocurrency company scrip fund commodity currencypair"
HOLDERS = {each + end for each in _HOLDERS.split() for end in ("", "name", "id")} | {"indexname", "related"}
# The best name comes first.
_SYNONYMS = {
    "symbol": """symbol symbols ticker tickers tckrsymb sym productid pair instrument symbole simbolo code
        тикер 代码 instid instrumentname tradingsymbol secid ric tscode stockcode datasetcode tic currencies
        股票代码 证券代码 s""",
    "time": """tsevent datetime timeperiodstart opentime timeopen gmttime localtime timestamp date tradedate traddt
        datum fecha data dato tarih дата 日期 日付 날짜 time transacttime zeit uhrzeit heure hora ora czas tijd
        время 时间 時刻 unix unixtime epoch ts t day starttime start begin observationdate publishedat
        published createdat index indexlevel""",
    "open": """open openprice opening opnpric openprc eroffnung eroffnungskurs eroffn erster ouverture ouv apertura
        abertura otwarcie acilis откр открытие 开盘 开盘价 開盤價 始値 시가 o""",
    "high": """high highprice highest highestprice hghpric askhi hoch hochst hochstkurs tageshoch haut plushaut maximo
        maxima massimo max hoog najwyzszy yuksek макс максимум 最高 最高价 最高價 高 高値 고가 h""",
    "low": """low lowprice lowest lowestprice lwpric bidlo tief tiefst tiefstkurs tagestief bas plusbas minimo minima
        min laag najnizszy dusuk мин минимум 最低 最低价 最低價 低 安値 저가 l""",
    "close": """close closeprice closelast closing closingprice clspric prc schluss schlusskurs cloture
        fermeture cierre fechamento chiusura slot slotkoers zamkniecie kapanis закрытие 收盘 收盘价 收盤價
        終値 종가
        settle last lastprice ltp zuletzt letzter dernier ultimo laatste ostatnio simdi adjclose
        adjustedclose c pxlast""",
    "price": "price tradeprice px kurs preis cours prix precio preco prezzo koers cena цена 价格 value p",
    "volume": """volume tickvol tickvolume vol totalvolume ttltrdqnty tottrdqty ttltradgvol sharestraded
        volumen stucke volumi wolumen wol hacim hac объем 成交量 交易量 出来高 거래량 v volumefrom""",
    "size": "size qty quantity amount menge cantidad quantite ltq sz s q",
    "id": "tradeid aggtradeid id tid",
    "text": "headline headlines title text schlagzeile titre titular",
    "venue": "publisherid venue exchange series",
    "adjusted": "adjclose adjustedclose closeadj adjusted",
    "kind": "type kind event eventtype action msgtype ticktype",
    "interval": "interval timeframe resolution granularity period per frequency freq",
    "group": f"{' '.join(HOLDERS)} name market contract product instrumentid isin permno",
}
SYNONYMS = {field: names.split() for field, names in _SYNONYMS.items()}
KNOWN = {name for field, names in SYNONYMS.items() if field not in ("kind", "interval", "group") for name in names}
LAST_PRICES = {"last", "lastprice", "ltp"}
OHLC = "open", "high", "low", "close"
# Failing a whole name, one that starts or ends with these will do, as in "Volume BTC" and "AAPL.Close".
_WORDS = {field: {field} for field in ("high", "low", "price", "adjusted")} | {
    "open": {"open", "opening"},
    "close": {"close", "closing"},
    "time": {"date", "time"},
    "symbol": {"symbol", "symbols", "ticker", "tickers"},
    "volume": {"volume", "quantity", "qty"},
    "size": {"size", "quantity", "qty", "amount"},
}
# These turn a name into another quantity's, as in "Prev Close" and "Close Time".
_QUALIFIERS = """prev previous pre adj adjusted time date interest int quote taker change chg week wk year h avg average
    ask offer limit strike target pct percent ratio return deliverable buy sell underlying lot tick id trend"""
QUALIFIERS = frozenset(_QUALIFIERS.split())
SIDES = {"bid": "bid", "bp": "bid", "geld": "bid", "ask": "ask", "offer": "ask", "ap": "ask", "brief": "ask"}


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """Splits a name into words, without case, accents, punctuation, numbering, or a unit in brackets."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?i:(?<=^bid|^ask)(?=\w))", " ", name[:200])
    bare = re.sub(r"(?<=\w)\s*(\(.*\)|\[.*\])(?!\.\w)", "", spaced.casefold().replace("%", " pct "))
    letters = "".join(c for c in unicodedata.normalize("NFKD", bare) if not unicodedata.combining(c))
    return tuple(re.findall(r"[^\W\d_]+", unicodedata.normalize("NFC", letters).replace("ı", "i")))  # noqa: RUF001


@lru_cache(4096)
def plain(name: str) -> str:
    return "".join(words(name))


def known_names(names: Iterable[str]) -> int:
    return sum(plain(name) in KNOWN for name in names)


def holds_value(names: Sequence[str]) -> bool:
    """Says whether any of them names a price or a text."""
    return any(matches(names, field) for field in ("close", "price", "text")) or any(map(side_of, names))


def side_of(name: str) -> str | None:
    return next((SIDES[word] for word in words(name) if word in SIDES), None)


def matches(names: Sequence[str], field: str) -> list[int]:
    """Gives the positions of the names that a field may have, best first."""
    plains = list(map(plain, names))
    ranks = SYNONYMS[field]
    loose = _WORDS.get(field, set())
    whole = sorted((index for index, name in enumerate(plains) if name in ranks), key=lambda i: ranks.index(plains[i]))
    # Beside an ask's size, a bid's is nothing that was traded.
    others = QUALIFIERS | {"bid"} if field in ("size", "volume") and "ask" in map(side_of, names) else QUALIFIERS
    return whole or [
        index
        for index, each in enumerate(map(words, names))
        if loose & set(each if field == "volume" else each[:1] + each[-1:])
        and not others & set(each) - loose
        and plains[index] not in KNOWN
    ]
