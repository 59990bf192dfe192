from datetime import UTC, datetime

from headstart.cli.doctor import _check_model
from headstart.infra import calibrations, model_names
from headstart.infra.settings import ModelSettings
from headstart.schemas.calibration import Calibration, ReadOut
from headstart.schemas.profile import Profile
from headstart.sessions.prompt.layout import Layout


def test_a_calibration_of_format_1_counts_unless_another_model_has_claimed_it(tmp_path, tiny, tiny_model):
    def asks_to_calibrate():
        said = []
        _check_model(ModelSettings(tiny, pool_mb=1), Profile(), tmp_path, lambda _, text: said.append(text))
        return "`headstart calibrate`" in said[-1]

    former = tiny_model.format_1_fingerprint
    key, read_out = Layout(tiny_model.tokenizer, Profile()).calibration_key(former), ReadOut(scale=[[1]], bias=[0])
    fitted = Calibration(
        key=key, model="tiny", created=datetime.now(UTC), windows=30, labels="trend", question=read_out
    )
    calibrations.save_to_folder(fitted, tmp_path)
    assert not asks_to_calibrate()
    (tmp_path / model_names.TABLE).mkdir()
    (tmp_path / model_names.TABLE / former).write_text("another")
    assert asks_to_calibrate()
