"""Routes for questions that are registered for many sessions, and for their label queues."""

from typing import Annotated

from fastapi import APIRouter, Query

from headstart.cluster.checked_route import CheckedRoute
from headstart.cluster.router import Router
from headstart.lessons.stored import questions
from headstart.query_gateway.routes.parameters import PathName
from headstart.schemas.mutations import ReloadQuestions
from headstart.schemas.questions import (
    MAX_ITEMS,
    Consultation,
    DeletedQuestion,
    QuestionInfo,
    QuestionList,
    Queue,
    Registration,
    Sample,
    Status,
)


def question_routes(router: Router) -> APIRouter:
    routes = APIRouter(prefix="/v1/questions", tags=["questions"], route_class=CheckedRoute)
    store = router.store

    async def shown(name: str, question: Registration) -> QuestionInfo:
        status = (await router.consult(Consultation(name=name))).status if question.about == "headline" else None
        return QuestionInfo(name=name, status=status, **question.model_dump())

    @routes.get("")
    async def list_questions() -> QuestionList:
        return QuestionList(questions=[await shown(*each) for each in (await questions.registered(store)).items()])

    @routes.put("/{name}")
    async def put_question(name: PathName, question: Registration) -> QuestionInfo:
        """Gives a standing query to every session, also to later ones. A session's own of that name stays."""
        await router.register(name, question)
        return await shown(name, question)

    @routes.get("/{name}")
    async def get_question(name: PathName) -> QuestionInfo:
        """About headlines, its `status` says how often it is right, what is certified, and what that still takes."""
        return await shown(name, await questions.named(store, name))

    @routes.delete("/{name}")
    async def delete_question(name: PathName) -> DeletedQuestion:
        """Its labels are kept."""
        await questions.remove(store, name)
        await router.tell_all(ReloadQuestions())
        return DeletedQuestion(name=name)

    @routes.get("/{name}/queue")
    async def get_queue(name: PathName, limit: Annotated[int, Query(ge=1, le=MAX_ITEMS)] = 10) -> Queue:
        """What to label next. It waits for any refit that is due, and gives an item again until that has a label."""
        return await router.consult(Consultation(name=name, items=limit))

    @routes.post("/{name}/certify")
    async def certify(name: PathName, sample: Sample) -> Status:
        """Checks the lesson that answers, on stories that you drew at random from this feed and labelled."""
        return (await router.consult(Consultation(name=name, sample=sample))).status

    return routes
