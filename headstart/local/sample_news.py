"""Invented headlines: some for the demo, and a model-labelled file to try `teach` on."""

from pathlib import Path

LABELLED = Path(__file__).with_name("headlines.tsv")
# None of these is among the labelled ones.
UNSEEN = (
    "Stocks rally as inflation cools faster than expected",
    "Central bank to publish minutes of its last meeting on Wednesday",
    "Chipmakers slump after a weak forecast for orders",
    "Retailers lift their outlook on strong holiday sales",
    "Exchange announces its trading hours for the holiday week",
    "Lender warns of a loss and suspends its dividend",
    "Profit rises at the largest miner, but misses forecasts",
)


def texts() -> list[str]:
    return [line.partition("\t")[0] for line in LABELLED.read_text(encoding="utf-8").splitlines()[2:]]
