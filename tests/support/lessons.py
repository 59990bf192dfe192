"""Lessons with random weights, and plain PEFT as the reference for their scores."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import peft
import torch
import transformers
from safetensors.torch import load_file

from headstart.bench.speed.gpu import random_adapter
from headstart.lessons.stored import lessons
from headstart.lessons.teaching.lesson import Task
from headstart.schemas.calibration import Certificate
from headstart.schemas.lessons import Lesson, Report
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Question
from headstart.sessions.answers.likeness import likeness_of
from tests.support.news import wire


def random_lesson(task, seed, threshold):
    """Makes a lesson of the recipe's shape with no training. Its certificate and report are made up."""
    adapter = random_adapter(task.model.runner, task.recipe, len(task.choices), seed)
    files = adapter.files(task.model.name, task.invocation())
    certificate = Certificate(
        risk=0.05, confidence=0.95, windows=0, passed=(threshold,), threshold=threshold, reason=""
    )
    return Lesson(
        **task.description(),
        created=datetime.now(UTC),
        labels="file",
        certificate=certificate,
        report=Report.empty(),
        files=lessons.hashes(files),
    ), files


def save_lesson(model, data_dir, query, profile=None, *, seed=0, threshold=0, with_symbols=True, tenant="default"):
    """Gives the lesson, and its folder. About headlines, it is certified on the feed `wire`."""
    task = Task(model, Profile(**profile or {}), Question(**query), with_symbols=with_symbols)
    lesson, files = random_lesson(task, seed, threshold)
    if lesson.about == "headline":
        seen = likeness_of([(each["text"], None) for each in wire(100)], with_symbols=False)
        lesson = lesson.model_copy(
            update={"likeness": seen, "by_choice": dict.fromkeys(lesson.choices, lesson.certificate)}
        )
    with ThreadPoolExecutor() as thread:
        return lesson, thread.submit(asyncio.run, lessons.save(lesson, files, data_dir, None, tenant)).result()


@torch.inference_mode()
def peft_scores(model_folder, lesson_folder, ids):
    """Gives the choices' log-probabilities for a whole prompt, from the lesson's files alone."""
    plain = transformers.AutoModelForCausalLM.from_pretrained(
        model_folder, dtype=torch.float32, attn_implementation="eager"
    )
    adapted = peft.PeftModel.from_pretrained(plain, lesson_folder)
    config, head = adapted.peft_config["default"], load_file(lesson_folder / "head.safetensors")
    states = adapted(input_ids=torch.tensor([ids]), output_hidden_states=True).hidden_states[
        max(config.layers_to_transform) + 1
    ]
    own = states[0, -len(config.alora_invocation_tokens or ids) :]
    own = torch.nn.functional.rms_norm(own, own.shape[1:], eps=1e-6)
    features = torch.cat([own[-1], own.mean(0)])[: head["weight"].shape[1]]
    return (head["weight"] @ features + head["bias"]).log_softmax(-1).tolist()
