"""Invented feeds in two styles, whose right label one word decides."""

import random

from tests.support.data import START

WIRE = ["bank", "plant", "deal", "outlook", "orders", "quarter", "costs", "market", "unit", "loans", "fleet", "stores"]
NEWS = {"question": "Good news?", "choices": ["good", "bad"], "about": "headline"}


def wire(count, first=0):
    """Gives headlines as records. They are in lower case, and short."""
    draws = random.Random(first)
    return [
        {"time": START + number, "text": f"{' '.join(draws.sample(WIRE, 2))} {number} {_way(draws)}"}
        for number in range(first, first + count)
    ]


def tweets(count, first=0):
    draws = random.Random(first)
    return [
        {
            "time": START + number,
            "text": f"$ACME: Why Is The {draws.choice(WIRE).title()} Up {number}.5%? #Stocks (NYSE:ACME) {_way(draws)}",
        }
        for number in range(first, first + count)
    ]


def label_of(text):
    return "good" if "rising" in text else "bad"


def _way(draws):
    return " ".join([draws.choice(["rising", "falling"])] * 3)
