"""Runs the model over many windows of history. Readings are saved as they come, so a long run can resume."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import numpy as np
import orjson

from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Priority
from headstart.schemas.base import digest
from headstart.sessions.prompt.branches import Branch, Reading, Tokens

Prompt = tuple[Tokens, Sequence[Branch]]


def read_all(
    engine: Engine, prompts: Sequence[Prompt], data_dir: Path, on_read: Callable[[], object]
) -> list[list[Reading]]:
    path = data_dir / "readings" / f"{engine.model.fingerprint}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    known = _load(path)
    keys = [digest(trunk, [astuple(branch) for branch in branches]) for trunk, branches in prompts]
    unread = {key: prompt for key, prompt in zip(keys, prompts, strict=True) if key not in known}
    jobs = {key: engine.submit(Job(*prompt, Priority.QUERY)) for key, prompt in unread.items()}
    with path.open("ab") as saved:
        for key in keys:
            if key not in known:
                known[key] = [reading.result() for reading in jobs[key].readings]
                # The line break comes first, in case the last run was killed in the middle of a line.
                saved.write(b"\n" + orjson.dumps([key, [_saved(reading) for reading in known[key]]]))
                saved.flush()
            on_read()
    return [known[key] for key in keys]


def _saved(reading: Reading) -> tuple[object, ...]:
    state = () if reading.state is None else (b64encode(reading.state.astype("<f4").tobytes()).decode(),)
    return list(reading.top_logits), reading.scores, reading.generated, *state


def _restored(top: list[tuple[int, float]], scores: list[float], generated: list[int], state: str = "") -> Reading:
    hidden = np.frombuffer(b64decode(state), "<f4") if state else None
    return Reading([(token, logit) for token, logit in top], tuple(scores), tuple(generated), hidden)


def _load(path: Path) -> dict[str, list[Reading]]:
    known = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError, TypeError):
            key, readings = orjson.loads(line)
            known[key] = [_restored(*each) for each in readings]
    return known
