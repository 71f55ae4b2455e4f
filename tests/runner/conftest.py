import pytest

from tests.runner.sleeper import LAYER
from tests.shell import commit


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "my répo").mkdir()
    (folder / "layer.py").write_text(LAYER)
    commit(folder, "Start")
    return folder
