from base64 import b64encode
from datetime import UTC, datetime

from headstart.cli.doctor import _check_model
from headstart.infra.settings import ModelSettings
from headstart.lessons.stored import calibrations, model_names
from headstart.schemas.calibration import Calibration, ReadOut
from headstart.schemas.profile import Profile
from headstart.sessions.prompt.layout import Layout
from tests.headstart.cli.test_commands import run
from tests.support.registry import stand_in


def test_a_calibration_of_format_1_counts_unless_another_model_has_claimed_it(tmp_path, tiny, tiny_model):
    def asks_to_calibrate():
        said = []
        _check_model(ModelSettings(tiny, pool_mb=1), Profile(), tmp_path, lambda _, text: said.append(text))
        return "`headstart calibrate`" in said[-1]

    former = tiny_model.format_1_fingerprint
    key, read_out = Layout(tiny_model.tokenizer, Profile()).calibration_key(former), ReadOut(scale=[[1]], bias=[0])
    fitted = Calibration(
        key=key, model="tiny", created=datetime.now(UTC), windows=30, labels="trend", question=read_out, header=None
    )
    calibrations.save_to_folder(fitted, tmp_path)
    assert not asks_to_calibrate()
    (tmp_path / model_names.TABLE).mkdir()
    (tmp_path / model_names.TABLE / former).write_text("another")
    assert asks_to_calibrate()


def test_the_registry_is_checked_with_the_login_from_the_environment(tmp_path, kafka):
    with stand_in() as registry:
        registry.authorization = f"Basic {b64encode(b'me:secret').decode()}"
        flags = ["--data-dir", tmp_path, "--model", tmp_path / "absent", "--kafka", kafka]
        flags += ["--schema-registry", registry.url, "--schema-registry-user", "me"]
        for password, said in [("secret", "answers"), ("wrong", "answered 401")]:
            shown = run("doctor", *flags, status=1, HEADSTART_SCHEMA_REGISTRY_PASSWORD=password).output
            assert f"{registry.url} {said}" in shown
