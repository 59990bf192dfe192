import pytest

from tests.compatibility import RELEASES
from tests.compatibility.tiny_model import save_model


@pytest.fixture(scope="session", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("compatibility") / "tiny")
