"""The tests run against the installed wheel, which `launch/test` builds."""

import pytest

from launchers import run


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """The generated corpus, which no test may change."""
    folder = tmp_path_factory.mktemp("corpus")
    run("alone", "-m", "rankwise", "init", folder)
    return folder
