"""Chooses where a model runs: on our own engine, or on other servers."""

from concurrent.futures import Future
from functools import partial

from headstart.engine.engine import Engine
from headstart.engine.model import loader
from headstart.engine.remote import model as remote
from headstart.engine.remote.engine import RemoteEngine
from headstart.infra.settings import ModelSettings


def start_loading(settings: ModelSettings) -> Future[loader.Model]:
    if settings.engine:
        return loader.on_a_thread_that_ends(partial(remote.load, settings))
    return loader.start_loading(settings)


def load_model(settings: ModelSettings) -> loader.Model:
    return start_loading(settings).result()


def engine_for(model: loader.Model, *, serving: bool = False) -> Engine:
    if isinstance(model, remote.RemoteModel):
        return RemoteEngine(model, serving=serving)
    return Engine(model, serving=serving)
