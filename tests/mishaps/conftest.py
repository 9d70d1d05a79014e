from pathlib import Path

import pytest

from tests.data import data_sets
from tests.jobs import tiny_models


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """A classifier, and small data sets of every kind, in the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GLOG_minloglevel", raising=False)
    tiny_models.write_model(Path())
    data_sets.write_all()
