import pytest

from tests.data import data_sets


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data_sets.write_all()
