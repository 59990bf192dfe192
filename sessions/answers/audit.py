"""An anytime-valid test that a certified gate has gone past its risk.

It is an e-process: a weighted sum of likelihood ratios, each of a higher failure rate against the certified risk.
While the risk holds, Ville's inequality says that the sum ever reaches 1/FALSE_ALARM with at most that probability.
A new ratio starts at every audit, so that a long good record cannot hide a later drift.
"""

from typing import Literal

from pydantic import BaseModel

FALSE_ALARM = 0.01
# The failure rates tested, as shares of the way from the certified risk to always failing.
ALTERNATIVES = (0.03, 0.1, 0.4)
KINDS = ("disagreements", "errors")


class Evidence(BaseModel):
    format: Literal[1] = 1
    audits: int = 0
    disagreements: int = 0
    errors: int = 0
    winnings: tuple[float, ...] = (0.0,) * (len(KINDS) * len(ALTERNATIVES))
    """The terms of the e-value, under their stored name."""

    @property
    def exceeded(self) -> bool:
        return sum(self.winnings) >= 1 / FALSE_ALARM

    def after(self, risk: float, *, disagreed: bool, wrong: bool) -> "Evidence":
        audits = self.audits + 1
        # These sum to 1 over all audits and ratios.
        weight = (audits**-0.5 - (audits + 1) ** -0.5) / len(self.winnings)
        rates = [risk + share * (1 - risk) for share in ALTERNATIVES]
        ratios = [rate / risk if failed else (1 - rate) / (1 - risk) for failed in (disagreed, wrong) for rate in rates]
        return Evidence(
            audits=audits,
            disagreements=self.disagreements + disagreed,
            errors=self.errors + wrong,
            winnings=tuple((held + weight) * ratio for held, ratio in zip(self.winnings, ratios, strict=True)),
        )
