import pytest

from headstart.engine.backends.gpu import selection
from tests.engine.backends.gpu import new_capture


@pytest.mark.parametrize(
    ("compiler", "header", "remedy"), [(None, True, "install gcc"), ("gcc", False, "python3-dev"), ("gcc", True, None)]
)
def test_a_decoder_that_cannot_be_built_names_the_tool_that_is_missing(
    general, tmp_path, monkeypatch, caplog, compiler, header, remedy
):
    def build(*_):
        raise RuntimeError("Command returned non-zero exit status 1.")

    monkeypatch.setattr(selection, "build", build)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(selection.shutil, "which", lambda _: compiler)
    monkeypatch.setattr(selection.sysconfig, "get_path", lambda _: str(tmp_path))
    if header:
        (tmp_path / "Python.h").touch()
    decoder, choice = selection.select(general, tuple(range(10, 40)), 100, new_capture)
    assert decoder is general
    for text in choice, caplog.text:
        assert remedy in text if remedy else "Triton needs" not in text
