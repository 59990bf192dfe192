"""Re-asks a sample of the certified gate's answers as fall-throughs, and shuts the gate if they are too often wrong."""

import logging
from contextlib import suppress

from headstart.engine.jobs import Priority, Skipped
from headstart.infra.process import metrics
from headstart.lessons.stored import audits
from headstart.schemas.answers import PrePosition
from headstart.schemas.errors import HeadstartError
from headstart.schemas.queries import Question
from headstart.sessions.answers import rules
from headstart.worker.services import Services
from headstart.worker.session import View

log = logging.getLogger(__name__)


def due(view: View, ready: PrePosition, last_audited: int) -> bool:
    """Audits go by the count of records alone. By default their windows don't overlap, as certified ones didn't."""
    profile = view.state.profile
    every = profile.window if profile.gate.audit_every is None else profile.gate.audit_every
    return ready.risk_bound is not None and 0 < every <= view.state.records - last_audited


async def audit(services: Services, view: View, ready: PrePosition) -> None:
    calibration, profile = view.interpreter.calibration, view.state.profile
    if calibration is None or ready.risk_bound is None:
        return
    # Labels that came from a file cannot be known for new windows, so only disagreement is audited then.
    label = rules.label("trend", view.state.bars, profile) if calibration.labels == "trend" else None
    # An audit that cannot be made is not owed: the next one will do.
    with suppress(Skipped, HeadstartError):
        fall_through = await services.compute(view, Question(), Priority.IDLE)
        disagreed = fall_through.answer != ready.answer
        wrong = label is not None and profile.trend_choices[label] != ready.answer
        metrics.AUDITS.labels("wrong" if wrong else "disagreed" if disagreed else "passed").inc()
        async with services.audit_lock:
            evidence = await audits.add(calibration, services.store, ready.risk_bound, disagreed=disagreed, wrong=wrong)
        if evidence.exceeded:
            reason = (
                f"the audit found the certified risk of {ready.risk_bound * 100:g}% exceeded: of {evidence.audits} "
                f"answers, {evidence.errors} were wrong and {evidence.disagreements} changed when worked out in full"
            )
            await audits.withdraw(calibration, reason, services.store)
            log.error("shutting the gate of calibration %s until it is calibrated again: %s", calibration.key, reason)
