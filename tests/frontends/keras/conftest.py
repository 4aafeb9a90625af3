import pytest

from tests.frontends.keras.files import read_in_process
from tinycc.frontends.keras import hdf5


@pytest.fixture
def in_process(monkeypatch):
    """Saves starting a process for each file."""
    monkeypatch.setattr(hdf5, "read", read_in_process)


@pytest.fixture(params=["model.h5", "model.keras"])
def path(request, tmp_path, in_process):
    return tmp_path / request.param
