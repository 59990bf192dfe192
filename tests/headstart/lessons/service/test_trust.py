"""Calibrations, certificates and audits in a running server."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from headstart.infra.store.redis.store import RedisStore
from headstart.lessons.stored import audits, calibrations, model_names
from headstart.schemas.calibration import Calibration, Certificate, ReadOut
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Question
from headstart.sessions.prompt.layout import Layout
from tests.support.api import engines_idle, eventually, path, serving
from tests.support.data import record
from tests.support.models import assert_equals_fresh, swap_two_tokens

PROFILE = {"window": 4}
QUESTION = {"question": "Is it high?", "choices": ["yes", "no"]}
FIRST, SECOND = ReadOut(scale=[[0]], bias=[5]), ReadOut(scale=[[0]], bias=[-5])
CERTIFIED = Certificate(risk=0.02, confidence=0.95, windows=149, passed=(4, 3), threshold=3, reason="")


@pytest.fixture
def calibration(tiny_model):
    """One that always says "up", which is right for as long as prices rise."""

    def make(question=None, fingerprint=tiny_model.fingerprint, **fields):
        layout = Layout(tiny_model.tokenizer, Profile(**PROFILE))
        key = layout.calibration_key(fingerprint, question and layout.question(Question(**question)))
        given = {
            "created": datetime.now(UTC),
            "labels": "trend",
            "question": FIRST,
            "header": None if question else FIRST,
        }
        return Calibration(key=key, model="tiny", windows=30, **given | {"certificate": CERTIFIED} | fields)

    return make


async def test_a_new_calibration_is_found_in_the_data_folder_and_invalidates(api, tmp_path, calibration):
    await api.create(profile=PROFILE)
    raw = await api.ask()
    calibrations.save_to_folder(calibration(header=SECOND, certificate=None), tmp_path)
    await api.until("SPY", lambda info: info["calibrated"])
    answer = await api.ask()
    assert (answer["path"], answer["answer"], answer["gap"], answer["risk_bound"]) == ("fast", "down", 5, None)
    assert answer["version"] > raw["version"]
    assert answer["fingerprint"] != raw["fingerprint"]
    assert (await api.ask(mode="exact"))["answer"] == "up"


async def test_the_newer_of_the_stores_and_the_folders_wins_and_a_damaged_one_is_passed_over(
    split_api, tmp_path, redis_url, calibration
):
    (calibrations.save_to_folder(calibration(), tmp_path).parent / "damaged.json").write_text("{")
    store = await RedisStore.open(redis_url)
    await calibrations.save_to_store(calibration(header=SECOND), store)
    await store.close()
    await split_api.create(profile=PROFILE)
    assert (await split_api.ask())["answer"] == "down"


@pytest.mark.parametrize(
    ("certified_with", "bounds"), [(None, [0.02, 0.02]), ({}, [None, 0.02]), ({"count": 2}, [None] * 2)]
)
async def test_the_trend_sees_headlines_only_if_it_was_certified_with_them(
    api, tmp_path, calibration, certified_with, bounds
):
    calibrations.save_to_folder(calibration(headlines=certified_with), tmp_path)
    await api.create(profile=PROFILE)
    without = await api.ask()
    await api.push("SPY", [{"time": record(5)["time"], "text": "Rates held"}])
    assert [without["risk_bound"], (await api.ask())["risk_bound"]] == bounds


@pytest.mark.parametrize("standing", [{}, {"high": {"question": "Is it high?", "choices": ["yes", "no"]}}])
async def test_news_leaves_the_trend_as_it_is_and_other_questions_see_it(api, tmp_path, calibration, tiny, standing):
    calibrations.save_to_folder(calibration(), tmp_path)
    await api.create(profile=PROFILE)
    for name, query in standing.items():
        await api.ok("PUT", path("SPY", "standing", name), query)
    await api.ready()
    before = await api.ask()
    await api.push("SPY", [{"time": record(5)["time"], "text": "Rates held"}])
    after = await api.ask()
    assert (after["path"], after["basis"], after["gap"]) == (
        "fast",
        "certified",
        pytest.approx(before["gap"], abs=1e-3),
    )
    for query, sees in [({}, False), *((each, True) for each in (*standing.values(), {"question": "Why?"}))]:
        for mode in ("exact", "cold"):
            explained = await api.ask(**query, mode=mode, explain=True)
            assert ("Rates held" in explained["prompt"]) == sees
            assert_equals_fresh(tiny, explained["prompt_token_ids"], explained["top_logits"])
        if query in standing.values():
            ready = await api.ask(**query, mode="ready")
            assert ready["gap"] == pytest.approx(explained["gap"], abs=1e-3)


async def test_a_risk_bound_comes_only_with_what_was_certified(api, tmp_path, calibration):
    calibrations.save_to_folder(calibration(), tmp_path)
    cases = {
        "certified": (PROFILE, 4, {}),
        "another threshold that passed": (PROFILE | {"gate": {"threshold": 4}}, 4, {}),
        "a threshold that did not": (PROFILE | {"gate": {"threshold": 1}}, 4, {}),
        "window not full": (PROFILE, 3, {}),
        "another profile": ({"window": 5, "gate": {"threshold": 0}}, 6, {}),
        "any question": (PROFILE | {"gate": {"any_question": True}}, 4, {"question": "Why?"}),
    }
    bounds = []
    for name, (profile, bars, query) in cases.items():
        await api.create(name, profile, bars)
        answer = await api.ask(name, **query)
        assert answer["path"] == "fast"
        bounds.append(answer["risk_bound"])
    assert bounds == [0.02, 0.02, None, None, None, None]
    assert (await api.ask("certified", mode="exact"))["risk_bound"] is None


async def test_an_exact_tie_is_answered_without_a_risk_bound(api, tmp_path, calibration):
    calibrations.save_to_folder(calibration(), tmp_path)
    await api.ok("PUT", path("SPY"), PROFILE)
    await api.push("SPY", [record(minute, 100) for minute in range(9)])
    answer = await api.ask()
    assert (answer["path"], answer["risk_bound"]) == ("fast", None)


async def test_a_certificate_that_was_not_earned_shuts_the_gate(api, tmp_path, calibration):
    failed = CERTIFIED.model_copy(update={"passed": (), "threshold": None, "reason": "too many were wrong"})
    calibrations.save_to_folder(calibration(certificate=failed), tmp_path)
    await api.create(profile=PROFILE | {"gate": {"threshold": 0}})
    assert (await api.ask())["path"] == "resume"
    assert "too many were wrong" in (await api.session())["shut"]


@pytest.mark.parametrize(("bias", "risk_bound"), [(-5, 0.02), (-2, None)])
async def test_a_choice_question_has_its_own_calibration_and_certificate(api, tmp_path, calibration, bias, risk_bound):
    fitted = calibration(QUESTION).model_copy(update={"question": ReadOut(scale=[[0]], bias=[bias])})
    calibrations.save_to_folder(fitted, tmp_path)
    await api.create(profile=PROFILE)
    asked = await api.ask(**QUESTION)
    await api.ok("PUT", path("SPY", "standing", "high"), QUESTION)
    await api.ready()
    for answer in (asked, await api.ask(**QUESTION)):
        assert (answer["answer"], answer["gap"], answer["risk_bound"]) == ("no", -bias, risk_bound)
    assert (await api.ask(**QUESTION | {"question": "Is it low?"}))["risk_bound"] is None


async def audited(api, first_minute, closes):
    """Pushes one whole window, which is due an audit, and waits for that."""
    before = await api.metric("headstart_audits_total")
    await api.push("SPY", [record(first_minute + index, close) for index, close in enumerate(closes)])

    async def done():
        return await api.metric("headstart_audits_total") > before or (await api.session())["shut"]

    await eventually(done)


async def test_an_injected_drift_trips_the_audit_until_the_next_calibration(tmp_path, tiny, calibration, caplog):
    calibrations.save_to_folder(calibration(), tmp_path)
    async with serving(tmp_path, tiny) as api, api.listen("sessions=SPY") as next_event:
        await api.ok("PUT", path("SPY"), PROFILE)
        for minute in range(0, 80, 4):
            await audited(api, minute, [1, 2, 3, 4])
        assert (await api.ask())["risk_bound"] == 0.02
        await api.create("BYSTANDER", PROFILE, bars=3)
        for minute in range(80, 100, 4):
            await audited(api, minute, [4, 3, 2, 1])
        while (event := await next_event())["kind"] == "answer":
            pass
        assert (event["kind"], "were wrong" in event["message"]) == ("gate_shut", True)
        assert (await api.ask())["path"] != "fast"
        await api.until("BYSTANDER", lambda info: info["shut"])
        assert await api.metric("headstart_gates_shut_by_audit") == 1
        assert "shutting the gate" in caplog.text
    async with serving(tmp_path, tiny) as api:
        assert (await api.ready())["shut"]
        calibrations.save_to_folder(calibration(), tmp_path)
        await api.until("SPY", lambda info: info["calibrated"] and not info["shut"])
        assert (await api.ask())["path"] == "fast"


async def test_disagreement_with_the_fall_through_trips_it_too(api, tmp_path, calibration):
    calibrations.save_to_folder(calibration().model_copy(update={"question": SECOND}), tmp_path)
    await api.ok("PUT", path("SPY"), PROFILE)
    for minute in range(0, 16, 4):
        await audited(api, minute, [1, 2, 3, 4])
    assert "0 were wrong" in (await api.until("SPY", lambda info: info["shut"]))["shut"]


async def test_audited_windows_do_not_overlap(api, tmp_path, calibration):
    calibrations.save_to_folder(calibration(), tmp_path)
    await api.ok("PUT", path("SPY"), PROFILE)
    before = await api.metric("headstart_audits_total")
    for minute in range(0, 12, 4):
        for early in range(minute, minute + 3):
            await api.push("SPY", [record(early)])
        await audited(api, minute + 3, [100 + minute + 3])
    await engines_idle()
    assert await api.metric("headstart_audits_total") - before == 3


@pytest.mark.parametrize(
    "read_out",
    [{"scale": [], "bias": []}, {"scale": [[1]], "bias": [0, 0]}, {"scale": [[1, 0], [0, 1]], "bias": [0, 0]}],
)
async def test_a_read_out_of_the_wrong_size_is_ignored_with_a_warning(api, tmp_path, calibration, read_out, caplog):
    for fitted in (calibration(), calibration(QUESTION)):
        edited = fitted.model_dump(mode="json") | {"question": read_out}
        calibrations.folder(tmp_path).mkdir(exist_ok=True)
        calibrations.path_of(fitted.key, tmp_path).write_text(json.dumps(edited))
    await api.create(profile=PROFILE)
    assert [(await api.ask(**query))["basis"] for query in ({"mode": "exact"}, QUESTION)] == ["unverified"] * 2
    assert (await api.session())["calibrated"] is False
    assert "ignoring" in caplog.text


async def test_what_is_under_a_fingerprint_of_format_1_applies_only_to_the_first_model_that_runs(
    tmp_path, tiny, tiny_model, calibration, redis_url
):
    swap_two_tokens(changed := shutil.copytree(tiny, tmp_path / "changed"))
    store, former = await RedisStore.open(redis_url), tiny_model.format_1_fingerprint
    await calibrations.save_to_store(old := calibration(fingerprint=former), store)
    seen = []
    for model, data_dir in [(tiny, "here"), (str(changed), "elsewhere")]:
        async with serving(tmp_path / data_dir, model, redis=redis_url) as api:
            await api.create(profile=PROFILE)
            seen.append(await api.ask())
    assert [answer["risk_bound"] for answer in seen] == [0.02, None]
    assert model_names.names_in_folder("another", former, tmp_path / "here") == ["another"]

    await audits.withdraw(old, "it drifted", store)
    async with serving(tmp_path / "here", tiny, redis=redis_url) as api:
        assert (await api.ready())["shut"] == "it drifted"
        await calibrations.save_to_store(calibration(header=SECOND), store)
        await api.until("SPY", lambda info: info["calibrated"] and not info["shut"])
        assert (await api.ask())["answer"] == "down"
    await store.close()


@pytest.mark.parametrize("row", ["{", '{"winnings": []}'])
async def test_a_damaged_audit_starts_again(redis_url, calibration, row):
    store, fitted = await RedisStore.open(redis_url), calibration()
    await store.put(audits.EVIDENCE, {audits.key_of(fitted): row})
    assert (await audits.add(fitted, store, 0.02, disagreed=False, wrong=False)).audits == 1
    await store.close()
