"""Whose a calibration is: one tenant's, every tenant's from an earlier release, or the one that ships."""

from datetime import UTC, datetime

import pytest
import transformers

from headstart.engine.model.fingerprint import fingerprints
from headstart.engine.model.tokenizer import ChatTokenizer
from headstart.infra.settings import DEFAULT_MODELS
from headstart.infra.store.embedded import EmbeddedStore
from headstart.lessons.stored import calibrations
from headstart.schemas.calibration import ReadOut
from headstart.schemas.profile import Profile
from headstart.sessions.prompt.layout import Layout
from tests.support.api import CONFIG, calling, eventually, serving

SHIPPED, TENANT_NAMES = calibrations.shipped(), ("default", "acme", "zenith")


def made(windows, **fields):
    return SHIPPED.model_copy(update={"windows": windows, "created": datetime(2020, 1, 1, tzinfo=UTC)} | fields)


@pytest.mark.parametrize("in_store", [False, True])
async def test_a_new_one_is_its_tenants_alone_and_an_earlier_releases_serves_the_rest(tmp_path, in_store):
    async def windows():
        found = [await calibrations.newest(tmp_path, store, tenant) for tenant in TENANT_NAMES]
        return [each[SHIPPED.key].windows if each else None for each in found]

    store, saved_in = EmbeddedStore(tmp_path), tmp_path / "elsewhere" if in_store else tmp_path
    await calibrations.save(made(1), saved_in, store if in_store else None)
    await calibrations.save(made(2), saved_in, store if in_store else None, "acme")
    assert await windows() == [1, 2, None]
    if in_store:
        await store.put(calibrations.TABLE, {SHIPPED.key: SHIPPED.model_dump_json()})
    else:
        (tmp_path / "calibrations" / f"{SHIPPED.key}.json").write_text(SHIPPED.model_dump_json())
    assert await windows() == [1, 2, SHIPPED.windows]
    assert [await calibrations.names(tmp_path, store, each) for each in TENANT_NAMES] == [{SHIPPED.key}] * 2 + [set()]
    await calibrations.remove(SHIPPED.key, tmp_path, store, "acme")
    assert await windows() == [1, SHIPPED.windows, SHIPPED.windows]
    await calibrations.remove(SHIPPED.key, tmp_path, store)
    assert await windows() == [None] * 3
    await store.close()


async def test_the_shipped_one_certifies_under_the_audit_until_a_tenant_has_its_own(
    tmp_path, tiny, tiny_model, monkeypatch
):
    key = Layout(tiny_model.tokenizer, Profile(window=4)).calibration_key(tiny_model.fingerprint)
    up, down = (ReadOut(scale=[[0]], bias=[bias]) for bias in (5, -5))
    monkeypatch.setattr(
        calibrations, "shipped", lambda: SHIPPED.model_copy(update={"key": key, "header": up, "question": up})
    )
    calibrations.save_to_folder(made(1, key=key, header=down, certificate=None), tmp_path, "zenith")

    async def audited(api):
        return [
            (each["windows"], each["audit"]["audits"]) for each in (await api.ok("GET", "/v1/lessons"))["calibrations"]
        ]

    async with (
        serving(tmp_path, tiny, config=CONFIG) as server,
        calling(server.url, "acme") as acme,
        calling(server.url, "zenith") as zenith,
    ):
        assert await audited(acme) == []
        answers = []
        for api in (acme, zenith):
            await api.create(profile={"window": 4})
            answers.append(await api.ask())
        assert [(each["answer"], each["basis"]) for each in answers] == [
            ("up", "certified"),
            ("down", "unverified"),
        ]
        assert (await eventually(lambda: audited(acme)), await audited(zenith)) == (
            [(SHIPPED.windows, 1)],
            [(1, 0)],
        )


@pytest.mark.slow
def test_the_shipped_one_is_for_the_default_model_and_profile():
    """If this fails, run `make calibration`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name := DEFAULT_MODELS["cpu"])
    fingerprint = fingerprints(name, tokenizer, "torch.float32", None).current
    assert SHIPPED.key == Layout(ChatTokenizer(tokenizer), Profile()).calibration_key(fingerprint)
