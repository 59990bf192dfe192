"""The route that lists lessons and calibrations, each with what its audit has found."""

from pathlib import Path
from typing import Literal

from fastapi import APIRouter

from headstart.cluster.checked_route import CheckedRoute
from headstart.infra.store.base import Store
from headstart.lessons.stored import audits, calibrations, lessons, questions
from headstart.schemas.access import DEFAULT_TENANT
from headstart.schemas.calibration import Calibration
from headstart.schemas.lessons import Audit, CalibrationInfo, Lesson, LessonInfo, LessonList


def lesson_routes(store: Store, data_dir: Path) -> APIRouter:
    routes = APIRouter(prefix="/v1/lessons", tags=["lessons"], route_class=CheckedRoute)

    @routes.get("")
    async def list_lessons() -> LessonList:
        """Those in the store and in this gateway's data folder. The shipped calibration is listed once audited."""
        stored = await calibrations.newest(data_dir, store, store.tenant)
        return LessonList(
            lessons=[await describe_lesson(each) for each in await lessons.listed(data_dir, store, store.tenant)],
            calibrations=[
                CalibrationInfo(**dict(each), id=key, trend=each.header is not None, audit=await audit_of(each))
                for key, each in calibrations.with_shipped(stored, await store.table(audits.EVIDENCE)).items()
            ],
        )

    async def describe_lesson(lesson: Lesson) -> LessonInfo:
        feedback = await store.count(questions.LABELS.format(lesson.question_id))
        kind: Literal["head", "adapter"] = "head" if lesson.head else "adapter"
        info = LessonInfo(**dict(lesson), id=lesson.id, kind=kind, feedback=feedback, audit=await audit_of(lesson))
        if lesson.format == 2 and store.tenant != DEFAULT_TENANT:
            # Tenants share such a lesson, but not the texts that taught it.
            info.report = info.report.model_copy(update={"mistakes": ()})
        return info

    async def audit_of(source: Calibration | Lesson) -> Audit:
        evidence, marks = await audits.evidence(source, store), await audits.marked(source, store)
        return Audit(
            audits=evidence.audits + len(marks),
            errors=evidence.errors + sum(marks),
            disagreements=evidence.disagreements,
            withdrawn=audits.withdrawal(source, await store.table(audits.WITHDRAWN)),
        )

    return routes
