"""Seeded changes to valid inputs. FUZZ_RUNS multiplies every test's runs, and FUZZ_SEED changes them."""

import os
import random
import re

_WORDS = r"""0 -0 1 -1 0.0 1e308 1e999 1e-999 -1e308 nan inf null true 99999999999999999999 9223372036854775807
    1710288000 1710288000000 2024-03-13 0001-01-01 9999-12-31 20240313 31/12/99 10:00 25:61 +99:00 Z
    time close price size bid ask symbol text data type channel open high low volume
    1,5 1.234,5 % ² ٣ İ \ \ud800 " ' , ; : . | * ( ) [ ] { } [] {} "" [[]] ="""
TOKENS = [*_WORDS.split(), " ", "\t", "\n", "\r", "\0", "9" * 5000, "a" * 5000]
VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    1e308,
    10**30,
    1710288000,
    "",
    "x",
    "2024-03-13",
    "10:00",
    "1e999",
    [],
    {},
    [[]],
    [None],
]
KEYS = [
    "",
    "time",
    "close",
    "price",
    "bid",
    "ask",
    "bids",
    "symbols",
    "text",
    "data",
    "type",
    "e",
    "T",
    "ev",
    "index",
    "X",
]


def runs(count):
    """Yields a generator of its own for each run, so that one failure can be repeated."""
    seed = os.environ.get("FUZZ_SEED", "0")
    return (random.Random(f"{seed}/{run}") for run in range(count * int(os.environ.get("FUZZ_RUNS", "1"))))


def changed_text(rng, text, tokens=TOKENS):
    parts = re.split(r"(\W)", text)
    for _ in range(rng.choice([1, 1, 2, 4, 12])):
        # A header decides the most.
        place = rng.randrange(min(len(parts), rng.choice([30, len(parts)])))
        other = rng.choice(parts)
        match rng.randrange(5):
            case 0:
                parts[place] = ""
            case 1:
                parts[place] = other
            case 2:
                parts = (
                    parts[: place + 1]
                    if rng.random() < 0.3
                    else [rng.choice(tokens) if each == other else each for each in parts]
                )
            case _:
                parts[place] = rng.choice(tokens) + parts[place] * rng.randrange(2)
    return "".join(parts)


def changed_bytes(rng, content):
    changed = bytearray(content)
    for _ in range(rng.choice([1, 2, 8])):
        changed[rng.randrange(len(changed))] = rng.choice([0, 255, rng.randrange(256)])
    return bytes(changed)


def changed_json(rng, value):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.05:
        return rng.choice([*VALUES, [value], {rng.choice(KEYS): value}])
    changed, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if (chance := rng.random()) < 0.6:
        changed[key] = changed_json(rng, value[key])
    elif isinstance(value, dict) and chance < 0.9:
        changed[rng.choice(KEYS)] = changed.pop(key) if chance < 0.75 else rng.choice(VALUES)
    else:
        del changed[key]
    return changed_json(rng, changed) if rng.random() < 0.4 else changed
