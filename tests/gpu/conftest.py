"""These tests need only torch, numpy, pytest and the wheel, since `launch/gpu` takes them to other machines."""

import pytest

import devices


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real GPU")
    config.addinivalue_line("markers", "slow: left out of launch/test, since launch/gpu runs it")
    if devices.STAND_IN:
        devices.use_stand_in()
    elif not devices.HAS_GPU:
        raise pytest.UsageError("there is no GPU, and no stand-in for one; run launch/gpu or launch/test")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not devices.HAS_GPU:
        pytest.skip("there is no GPU")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
