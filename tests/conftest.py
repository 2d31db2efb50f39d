import os
from pathlib import Path

import pytest

from streamfm.models.terms import MODELS
from tests.events import ad_lines

pytest_plugins = ["tests.broker.fixtures"]

SLOW_FIXTURES = {"broker", "restartable", "s3", "browser", "stack", "kubectl", "datasets"}


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        slow = [item for item in items if item.get_closest_marker("slow") or SLOW_FIXTURES & set(item.fixturenames)]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out tests that are marked slow or need a server")
    parser.addoption("--kills", type=int, default=4, help="how often each kill test kills the learner")
    parser.addoption("--shared-events", type=int, default=1_000_000, help="how many events several workers learn")
    parser.addoption("--events", type=int, default=3_000_000, help="how many events each memory test learns")


@pytest.fixture(scope="session")
def datasets():
    folder = os.environ.get("STREAMFM_DATASETS")
    if not folder:
        pytest.skip("STREAMFM_DATASETS does not name the folder of real logs")
    return Path(folder).resolve()


@pytest.fixture(params=list(MODELS))
def model(request):
    return request.param


@pytest.fixture(autouse=True)
def private_state_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def log_file(tmp_path):
    """10,000 simulated events as JSON lines, labelled `click`."""
    path = tmp_path / "clicks.jsonl"
    path.write_bytes(ad_lines(10_000))
    return path


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"
