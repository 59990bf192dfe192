"""A table's records as history to calibrate on: bars, with trades made into bars as a session would, and headlines."""

from collections import defaultdict

from headstart.ingest.files.table import Table
from headstart.schemas.profile import Profile
from headstart.schemas.records import Bar, Headline, Quote, Trade, kind_of
from headstart.schemas.sessions import Trading
from headstart.sessions.state.trades import BarMaker, closed_form

ROWS_AT_ONCE = 10_000


def history_of(table: Table, profile: Profile) -> tuple[list[Bar], list[Headline]]:
    """Gives the bars and the headlines. A symbol's last trades are left out, since their bar may be unfinished."""
    bars, headlines = [], []
    makers: dict[str | None, BarMaker] = defaultdict(lambda: BarMaker(profile, Trading()))
    for start in range(0, len(table), ROWS_AT_ONCE):
        for fields in table.records(start, start + ROWS_AT_ONCE):
            match record := kind_of(fields).model_validate(fields):
                case Trade() | Quote():
                    makers[record.symbol].take(record.as_trade() if isinstance(record, Quote) else record)
                    closed = map(closed_form, makers[record.symbol].closed())
                    bars += [bar.model_copy(update={"symbol": record.symbol}) for bar in closed]
                case Bar():
                    bars.append(record)
                case Headline():
                    headlines.append(record)
    return bars, headlines
