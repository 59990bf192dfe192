"""Seeded passages about invented firms, each with a question that one sentence answers."""

import random
import re
from dataclasses import dataclass

FIRMS = "Acme Borealis Cobalt Dynamo Everest Fulcrum Granite Helios Juniper Keystone Lumen Meridian Nimbus Orion"
CITIES = "Oslo Lisbon Denver Osaka Dublin Madrid Toronto Zurich Boston Vienna Seattle Sydney Munich Prague"
PEOPLE = "Alvarez Becker Chen Dubois Evans Fischer Gupta Hansen Ito Jensen Kowalski Larsen Moreau Novak"
GOODS = "batteries bicycles cameras engines furniture glass lasers magnets paint pumps robots sensors tires turbines"
# A statement, the question that it answers, and the values that it can have.
FACTS = (
    ("{firm} is based in {value}.", "Where is {firm} based?", CITIES.split()),
    ("{firm} is run by Ms. {value}.", "Who runs {firm}?", PEOPLE.split()),
    ("{firm} makes {value}.", "What does {firm} make?", GOODS.split()),
    ("{firm} was founded in {value}.", "When was {firm} founded?", list(map(str, range(1950, 2020)))),
    ("{firm} employs {value} people.", "How many people does {firm} employ?", list(map(str, range(110, 990, 10)))),
    ("{firm} earned ${value} million last year.", "How much did {firm} earn?", list(map(str, range(12, 99)))),
)


@dataclass(frozen=True)
class Passage:
    prompt: str
    answer: str
    rival: str
    """The same fact about the other firm."""

    def is_right(self, reply: str) -> bool:
        words = re.findall(r"\w+", reply.casefold())
        return self.answer.casefold() in words and self.rival.casefold() not in words


def passage(seed: str) -> Passage:
    """States two facts about each of two firms, in any order, and asks for one of the four."""
    draws = random.Random(seed)
    firms = draws.sample(FIRMS.split(), 2)
    sentences = []
    for statement, question, possible in draws.sample(FACTS, 2):
        values = draws.sample(possible, 2)
        sentences += [statement.format(firm=firm, value=value) for firm, value in zip(firms, values, strict=True)]
        asked = question.format(firm=firms[0])
    draws.shuffle(sentences)
    return Passage(f"{' '.join(sentences)}\n\n{asked} Answer in one full sentence.", *values)
