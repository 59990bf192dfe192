"""All that a release made public is still there, and the comparison notices when it is not."""

import json

import pytest

from tests.compatibility.comparison import as_recorded, breaks
from tests.compatibility.surface import public_surface

SECTIONS = "client", "commands", "config", "routes", "errors", "redis", "metrics"


@pytest.fixture(scope="module")
def released(release):
    return json.loads((release / "surface.json").read_text())


@pytest.fixture(scope="module")
def today(release, model, tmp_path_factory):
    return public_surface(release, model, tmp_path_factory.mktemp("surface"))


@pytest.mark.parametrize("section", SECTIONS)
def test_nothing_public_is_gone_or_changed(released, today, section):
    assert breaks(released[section], today[section]) == []


@pytest.mark.parametrize(
    ("section", "name"),
    [
        ("client", "HeadstartError"),
        ("client", "Client rollback"),
        ("client", "AsyncClient ask max_lag"),
        ("client", "Client session -> ready_version"),
        ("client", "Profile gate threshold"),
        ("commands", "headstart standing add"),
        ("commands", "headstart serve --max-queries"),
        ("config", "config keys [] sha256"),
        ("routes", "GET /v1/sessions/{id}/window"),
        ("routes", "PUT /v1/sessions/{id} header:Idempotency-Key"),
        ("routes", "POST /v1/sessions/{id}/records body records [] <price,time> size"),
        ("routes", "POST /v1/sessions/{id}/query reply risk_bound"),
        ("routes", "GET /v1/events reply <gate_shut> message"),
        ("errors", "rollback_too_deep"),
        ("redis", "headstart:v1:{%5EGSPC}:ready header raw_gap"),
        ("redis", "headstart:v1@acme:{%5EGSPC}:pre-positions"),
        ("metrics", "headstart_kafka_lag"),
        ("metrics", "headstart_refusals code"),
    ],
)
def test_a_removal_of_each_kind_is_noticed(released, section, name):
    without = {other: facts for other, facts in released[section].items() if other != name}
    assert breaks(released[section], without) == [f"{name} is gone"]


@pytest.mark.parametrize(
    ("strict", "lenient"),
    [
        ({"required": True}, {"default": 1}),
        ({"takes": ["string"]}, {"takes": ["null", "string"]}),
        ({"gives": ["null", "number"]}, {"gives": ["number"]}),
        ({"values": ["auto"]}, {"values": ["auto", "exact"]}),
        ({"minimum": 2}, {"minimum": 1}),
        ({"maxLength": 10}, {}),
        ({}, {"always": True}),
        ({"keyword": True}, {"keyword": True, "position": 1}),
        ({}, {"envvar": "HEADSTART_PORT"}),
    ],
)
def test_an_item_may_become_more_lenient_but_not_stricter(strict, lenient):
    assert not breaks({"item": strict}, {"item": lenient})
    assert breaks({"item": lenient}, {"item": strict})


@pytest.mark.parametrize("fact", ["default", "position", "status", "type", "async", "nargs"])
def test_other_facts_may_not_change(fact):
    assert breaks({"item": {fact: 0}}, {"item": {fact: 1}}) == [f"item: {fact} was 0, and is 1"]


def test_an_addition_passes_unless_old_callers_would_have_to_give_it():
    assert not breaks({"ask": {}}, {"ask": {}, "ask mode": {}, "tell": {}, "tell text": {"required": True}})
    assert breaks({"ask": {}}, {"ask": {}, "ask text": {"required": True}}) == ["ask text is new and required"]


def test_a_reply_may_gain_fields_and_rounding_but_nothing_else():
    recorded = {"bars": [{"gap": 1.0}], "offsets": {}}
    assert as_recorded({"bars": [{"gap": 1.0001, "new": 1}], "offsets": {}}, recorded) == recorded
    for change in ({"bars": [{"gap": 1.01}]}, {"bars": [{}]}, {"bars": []}, {"offsets": {"bars:0": 1}}):
        assert as_recorded(recorded | change, recorded) != recorded
