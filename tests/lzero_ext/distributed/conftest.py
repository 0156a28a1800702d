import pytest


@pytest.fixture(scope="session")
def home_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(autouse=True)
def set_ray_environment(home_directory, root, monkeypatch):
    """Ray writes its token into HOME and caches it for the process, so all tests share one."""
    monkeypatch.setenv("HOME", str(home_directory))
    monkeypatch.setenv("PYTHONPATH", str(root))
