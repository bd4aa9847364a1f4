import os
from pathlib import Path

import pytest
import torch

from graphter.plugins.registry import REGISTRIES
from tests.support.helpers import write_hdf5_set

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", AWS_EC2_METADATA_DISABLED="true", ORT_DISABLE_TELEMETRY="1")
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or the other test process would starve Ray's workers)
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "GRAPHTER_BACKEND", "AWS_PROFILE", "AWS_ENDPOINT_URL_S3"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session", autouse=True)
def sandbox(tmp_path_factory):
    """Child processes get an empty home, and fail the session if they try to reach another machine."""
    folder = tmp_path_factory.mktemp("home")
    log, here = folder / "calls-out.log", Path(__file__).parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(folder))
        patch.delenv("XDG_CACHE_HOME", raising=False)
        patch.setenv("GRAPHTER_TEST_CALLS_OUT", str(log))
        patch.setenv("PYTHONPATH", os.pathsep.join([str(here / "support/guard"), str(here.parent)]))
        yield folder
    assert not log.exists(), log.read_text()


@pytest.fixture(autouse=True)
def no_tracking_uri_left_behind():
    yield
    os.environ.pop("MLFLOW_TRACKING_URI", None)  # mlflow.set_tracking_uri exports it


@pytest.fixture(autouse=True)
def forget_plugins():
    """Every test starts without plug-ins. One may also call this, to go on as a new process would."""

    def forget():
        for registry in REGISTRIES:
            registry._members = {name: member for name, member in registry._members.items() if not member.plugin}

    yield forget
    forget()


@pytest.fixture(params=["torch", "numba", "triton", pytest.param("torch on cuda", marks=pytest.mark.gpu)])
def backend(request, monkeypatch):
    """Runs the test on each back end, with new tensors on its device. Without a GPU, Triton is interpreted."""
    name = request.param.split()[0]
    if name == "triton":
        pytest.importorskip("triton")
    monkeypatch.setenv("GRAPHTER_BACKEND", name)
    with torch.device("cuda" if HAS_GPU and request.param not in ("torch", "numba") else "cpu"):
        yield name


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the exhaustive tests")


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(config, items):
    for item in items:
        # Tests that share servers or a module's fixtures stay in one process.
        item.add_marker(
            pytest.mark.xdist_group("cluster" if item.path.parent.name == "cluster" else item.nodeid.partition("::")[0])
        )
        if item.get_closest_marker("exhaustive") and not config.getoption("--all"):
            item.add_marker(pytest.mark.skip(reason="needs --all"))
        if item.get_closest_marker("gpu") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="no GPU"))


@pytest.fixture(scope="session")
def reference():
    """The folder with the real data (data/) and the values of the authors' code (golden/)."""
    if not os.environ.get("GRAPHTER_TEST_DATA"):
        pytest.skip("GRAPHTER_TEST_DATA is not set")
    return Path(os.environ["GRAPHTER_TEST_DATA"]).resolve()


@pytest.fixture
def hdf5_set(tmp_path):
    return write_hdf5_set(tmp_path / "shapes")
