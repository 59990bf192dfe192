"""Keeps sessions up with calibrations, lessons, certificates and registered questions, and warns of guesses."""

import asyncio
import logging
from contextlib import suppress

from headstart.infra.process import metrics
from headstart.lessons.service.trust_finder import Sources, TrustFinder
from headstart.schemas.errors import NotFound, NotOwner
from headstart.schemas.mutations import Replan
from headstart.sessions.answers.basis import Trust
from headstart.sessions.state.defaults import REGISTERED
from headstart.worker.driver import Driver
from headstart.worker.leases import Leases
from headstart.worker.session import OwnedSession, View

log = logging.getLogger(__name__)

SESSIONS_A_TURN = 64
WARNINGS_KEPT = 4096


class TrustPoller:
    def __init__(self, finder: TrustFinder, leases: Leases, driver: Driver) -> None:
        self._finder = finder
        self._leases = leases
        self._driver = driver
        self._polling = asyncio.Lock()
        self._active = leases.follow()
        self._applied: Sources | None = None
        self._shut: dict[OwnedSession, str] = {}
        self._warned: set[object] = set()

    async def poll(self) -> None:
        async with self._polling:
            await self._poll()

    async def _poll(self) -> None:
        """Looks at every session only when the sources have changed, and otherwise at those that were active."""
        await self._finder.load_lessons()
        sources, sessions = await self._finder.look(), self._active.take()
        if sources != self._applied:
            sessions.update(self._leases.sessions.values())
            self._shut = {}
        # If this round fails, the next looks at all of them.
        self._applied = None
        found: dict[str, Trust] = {}
        for count, session in enumerate(sessions, 1):
            self._shut.pop(session, None)
            if not session.ended and session.view.state.exists:
                interpreter = session.view.interpreter
                if interpreter.key not in found:
                    found[interpreter.key] = self._finder.trust(sources, interpreter.layout.profile)
                await self._bring_up_to_date(session, found[interpreter.key])
            if not count % SESSIONS_A_TURN:
                await asyncio.sleep(0)
        self._applied = sources
        metrics.SHUT_GATES.set(len(set(self._shut.values())))

    async def _bring_up_to_date(self, session: OwnedSession, trust: Trust) -> None:
        """A new calibration or lesson, or a withdrawn certificate, is a mutation like any other: it invalidates."""
        view = session.view
        if (calibration := trust.calibrations.get(view.interpreter.key)) and calibration.key in trust.withdrawn:
            self._shut[session] = calibration.key
        given = view.state.templates.get(REGISTERED)
        if trust == view.interpreter.trust and self._finder.registered_for(view.state) == (
            given.standing if given else {}
        ):
            self._warn_if_uncalibrated(view)
            self._warn_of_guesses(view)
            return
        # If the lease has moved, the next owner starts from the new sources.
        with suppress(NotOwner, NotFound):
            async with self._leases.lock(view.state.id):
                await self._driver.commit(session, Replan())

    def _warn_if_uncalibrated(self, view: View) -> None:
        """Warns once for each prompt, however many sessions share it."""
        interpreter = view.interpreter
        if not (interpreter.calibration or interpreter.trend_is_taught) and self._is_new(interpreter.key):
            log.warning(
                "no calibration fits this model and the profile of session %r, so its gate reads raw logits, "
                "and on a small model will hardly ever fire: run `headstart calibrate` with the same profile",
                view.state.id,
            )

    def _warn_of_guesses(self, view: View) -> None:
        """A subscription registers questions with no reply to say that nothing covers them."""
        for defaults in view.state.templates.values():
            for name, query in defaults.standing.items():
                if view.interpreter.is_preparing(view.state, query):
                    continue
                new = self._is_new((view.interpreter.key, query))
                if new and (reason := view.interpreter.why_uncovered(view.state, query)):
                    log.warning("the answers to standing query %r are unverified. %s", name, reason)

    def _is_new(self, subject: object) -> bool:
        if subject in self._warned:
            return False
        if len(self._warned) >= WARNINGS_KEPT:
            self._warned.clear()
        self._warned.add(subject)
        return True
