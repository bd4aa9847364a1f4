import uuid

import pytest

from graphter.io.s3 import S3Path
from tests.cluster import services


@pytest.fixture(scope="package")
def s3(tmp_path_factory):
    with services.s3_server(tmp_path_factory.mktemp("s3")) as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def bucket(s3):
    """An empty folder in S3."""
    folder = S3Path(f"bucket/{uuid.uuid4().hex[:8]}")
    yield folder
    for log in folder.rglob("ray.log"):  # shown if the test fails
        print(log.read_bytes().decode()[-6000:])


@pytest.fixture(scope="package")
def tracking(s3, tmp_path_factory):
    with services.postgres() as database, services.mlflow_server(tmp_path_factory.mktemp("mlflow"), database) as server:
        server.uri = f"http://admin:{services.SECRET}@127.0.0.1:{server.port}"
        server.database = database
        yield server


@pytest.fixture(scope="module")
def cluster(s3):
    """Each of its two nodes has 2 CPUs, 1 logical GPU and the keys to S3."""
    with services.LocalCluster("--cpus", 2, "--gpus", 1) as running:
        yield running
