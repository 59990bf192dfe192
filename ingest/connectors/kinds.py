"""The kinds of source: the library and the secrets that each needs, and its connector."""

import importlib
import importlib.util

from headstart.ingest.connectors.bars import History
from headstart.ingest.connectors.base import Connector, variable
from headstart.schemas.errors import InvalidInput
from headstart.schemas.sources import LiveSource, check_url

ALPACA_KEYS = "APCA_API_KEY_ID", "APCA_API_SECRET_KEY"
_KINDS = {
    "ccxt": ("ccxt", "crypto", "Crypto"),
    "alpaca": ("alpaca", "stocks", "Stocks"),
    "rss": ("feedparser", "rss", "Rss"),
}


def secrets_of(source: LiveSource) -> list[str]:
    if source.kind == "alpaca":
        return [variable("Alpaca needs a key", name).strip() for name in ALPACA_KEYS]
    try:
        return [check_url(variable("urls_env", name)) for name in source.urls_env]
    except ValueError as error:
        raise InvalidInput(f"urls_env: what each variable holds {error}") from None


def connector_for(source: LiveSource, history: History) -> Connector:
    """Checks all that can be checked without a request. Importing the library takes a second or two."""
    library, module, name = _KINDS[source.kind]
    if not importlib.util.find_spec(library):
        raise InvalidInput(f'this needs {library}: in a clone of headstart, `pip install ".[connect]"`')
    connector: Connector = getattr(importlib.import_module(f"{__package__}.{module}"), name)(source, history)
    return connector
