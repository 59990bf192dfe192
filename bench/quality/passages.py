"""Seeded passages about two invented firms, each with a request for the facts about one of them."""

import random
import re
from dataclasses import dataclass

FIRMS = "Acme Borealis Cobalt Dynamo Everest Fulcrum Granite Helios Juniper Keystone Lumen Meridian Nimbus Orion"
CITIES = "Oslo Lisbon Denver Osaka Dublin Madrid Toronto Zurich Boston Vienna Seattle Sydney Munich Prague"
SENTENCES = (
    "{} is based in {} and was founded in {}.",
    "{0} was founded in {2}, and has its offices in {1}.",
    "{0}, a firm from {1}, opened in {2}.",
    "Since {2}, {0} has been doing business from {1}.",
)
REQUEST = "Give a JSON object about {}, with the keys name, location and founded."


@dataclass(frozen=True)
class Passage:
    prompt: str
    facts: frozenset[str]
    rivals: frozenset[str]
    """The other firm's facts."""

    def is_right(self, reply: str) -> bool:
        words = set(re.findall(r"\w+", reply))
        return self.facts <= words and self.rivals.isdisjoint(words)


def passage(seed: str) -> Passage:
    draws = random.Random(seed)
    years = [str(year) for year in range(1950, 2020)]
    asked, rival = zip(*(draws.sample(each, 2) for each in (FIRMS.split(), CITIES.split(), years)), strict=True)
    sentences = [draws.choice(SENTENCES).format(*facts) for facts in draws.sample([asked, rival], 2)]
    return Passage(f"{' '.join(sentences)}\n\n{REQUEST.format(asked[0])}", frozenset(asked), frozenset(rival))
