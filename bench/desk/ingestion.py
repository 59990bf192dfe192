"""How fast bars go from Kafka to committed, when each commit also publishes eight expressions."""

from headstart.bench.desk.workload import NO_MODEL, STANDING, Market
from headstart.bench.rig import Rig, Tables
from headstart.schemas.profile import Profile

# The bars in a message, and how many each symbol gets.
SHAPES = (1, 48), (25, 100)


def measure(rig: Rig, kafka: str, symbols: int) -> Tables:
    market, rows = Market(rig, kafka, NO_MODEL), []
    market.grow_to(symbols)
    for model, profile in (("paused", NO_MODEL), ("busy", Profile())):
        rig.client.update_subscription(market.topic, {"profile": {"speculation": profile.speculation.model_dump()}})
        # The subscription's change reaches every session before any timing.
        market.feed(1, 1)
        for in_a_message, bars in SHAPES:
            commits, tokens = _commits(rig), rig.metric("headstart_tokens_total")
            seconds, cpu_seconds = market.feed(bars, in_a_message)
            tokens = rig.metric("headstart_tokens_total") - tokens
            rows.append(
                {
                    "model": model,
                    "symbols": symbols,
                    "expressions": len(STANDING),
                    "bars a message": in_a_message,
                    "bars a commit": symbols * bars / (_commits(rig) - commits),
                    "bars a second": symbols * bars / seconds,
                    "bars a CPU second": symbols * bars / max(cpu_seconds, 0.01),
                    "engine tokens a second": tokens / seconds,
                }
            )
    return {"From Kafka to committed, with expressions": rows}


def _commits(rig: Rig) -> int:
    return sum(session.version for session in rig.client.sessions())
