"""Tells trades from what an order book holds: quotes, levels and orders."""

import re
from collections.abc import Sequence

from headstart.ingest.recognition.columns import EVIDENCE, Assignment, Column, Unsure
from headstart.ingest.recognition.names import OHLC, SYNONYMS, plain, side_of, words

# What a column that gives each row's kind calls a trade. Arrow reads this too.
TRADE = r"(?i)^(t|trd|trade|last|fill|match)$"
NO_TRADE = re.compile(r"(?i).*(quote|book|depth).*|(best.?)?(bid|ask|offer)(.?best)?|add|cancel|modify|delete|snapshot")
ACTIONS = {"A", "C", "M", "R"}
OF_LEVELS = {"issnapshot", "snapshot", "level", "position"}
OF_UPDATES = re.compile(r".*update(ids?|type)|depth|p?u")
# All that the name of a bid or an ask may hold besides its side.
OF_QUOTES = {"", "price", "px", "p", "best", "bestprice", "pricebest", "kurs", "rate", "close", "last"}


class OrderBook(Unsure):
    REASON = "this is an order book, whose levels are neither trades nor quotes"


def by_side(columns: Sequence[Column]) -> Assignment:
    """Finds a bid and an ask, or the bars of both, whose ask fields are named `ask_open` and so on."""
    found: dict[tuple[str, str], list[int]] = {}
    for each in columns:
        if (side := side_of(each.name)) and (each.is_numeric or not each.filled):
            rest = "".join(word for word in words(each.name) if not side_of(word) and word != "s")
            field = next((field for field in OHLC if rest in (field, field[0], f"{field}price")), None)
            found.setdefault((side, field or ("quote" if rest in OF_QUOTES else "")), []).append(each.index)
    if {("bid", "close"), ("ask", "close")} <= found.keys():
        fields = [field for field in OHLC if {("bid", field), ("ask", field)} <= found.keys()]
        return {
            prefix + field: found[side, field][0] for field in fields for side, prefix in (("bid", ""), ("ask", "ask_"))
        }
    if not {("bid", "quote"), ("ask", "quote")} <= found.keys():
        return {}
    top = {side: found[side, "quote"][0] for side in ("bid", "ask")}
    if len({plain(columns[index].name) for index in found["bid", "quote"]}) < len(found["bid", "quote"]):
        raise OrderBook(OrderBook.REASON, [top])
    return top


def kind_of_rows(columns: Sequence[Column], found: Assignment) -> Assignment | None:
    """Gives the column that marks the trades among rows with one price, or None if there are no trades."""
    for each in columns:
        values = set(each.filled) if plain(each.name) in SYNONYMS["kind"] else set()
        if any(map(NO_TRADE.fullmatch, values)) or (plain(each.name) == "action" and values & ACTIONS):
            if any(re.match(TRADE, value) for value in values):
                return {"kind": each.index}
            if each.form != "side":
                return None
    sides = next((each for each in columns if each.form == "side" or plain(each.name) == "side"), None)
    names = {plain(each.name) for each in columns}
    if not sides or not sides.filled or "tradeid" in names:
        return {}
    # A book has levels that empty, and both sides at once. Some exchanges call a trade's side bid or ask too.
    times, sizes = columns[found["time"]].cells, columns[found.get("size", found["time"])].values
    emptied = (sizes == 0).sum()
    if any(map(OF_UPDATES.fullmatch, names)) or emptied > max(1, len(sizes) / 10):
        return None
    if "id" in found or not {cell.casefold() for cell in sides.filled} & {"bid", "bids", "ask", "asks", "offer", "a"}:
        return {}
    ladder = len(times) >= EVIDENCE * len(set(times)) and len(set(sides.filled)) > 1
    return None if ladder or emptied or OF_LEVELS & names else {}
