"""An anytime-valid test that a certified gate has gone past its risk.

It bets on each audit being a failure. While the failure rate is within the risk no bet is favourable, so by
Ville's inequality the winnings ever reach 1/FALSE_ALARM with at most that probability, however long it runs.
The stake of 1 is paid in a little at each audit. That keeps a long good record from hiding a later drift.
"""

from typing import Literal

from pydantic import BaseModel

FALSE_ALARM = 0.01
# The failure rates bet on, as shares of the way from the certified risk to always failing.
ALTERNATIVES = (0.03, 0.1, 0.4)
KINDS = ("disagreements", "errors")


class Evidence(BaseModel):
    format: Literal[1] = 1
    audits: int = 0
    disagreements: int = 0
    errors: int = 0
    winnings: tuple[float, ...] = (0.0,) * (len(KINDS) * len(ALTERNATIVES))

    @property
    def exceeded(self) -> bool:
        return sum(self.winnings) >= 1 / FALSE_ALARM

    def after(self, risk: float, *, disagreed: bool, wrong: bool) -> "Evidence":
        audits = self.audits + 1
        # These sum to 1 over all audits and bets.
        stake = (audits**-0.5 - (audits + 1) ** -0.5) / len(self.winnings)
        rates = [risk + share * (1 - risk) for share in ALTERNATIVES]
        odds = [rate / risk if failed else (1 - rate) / (1 - risk) for failed in (disagreed, wrong) for rate in rates]
        return Evidence(
            audits=audits,
            disagreements=self.disagreements + disagreed,
            errors=self.errors + wrong,
            winnings=tuple((held + stake) * pays for held, pays in zip(self.winnings, odds, strict=True)),
        )
