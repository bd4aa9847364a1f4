"""The functions behind the commands that use a model."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphter
from graphter.io.results import as_json
from tests.support.helpers import TINY
from tests.support.shapes import write_meshes
from tests.unit.graphter.test_own_data import result_of


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    write_meshes(folder / "shapes", each=6)
    graphter.probe("random", {**TINY, "data.source": folder / "shapes"}, folder / "probe")
    return folder


def test_a_command_prints_what_its_function_returns(folder):
    for name in ("predict", "evaluate"):
        returned = getattr(graphter, name)(folder / "probe", folder / "shapes")
        assert json.loads(json.dumps(as_json(returned))) == result_of(name, folder / "probe", folder / "shapes")


def test_an_array_gives_what_its_file_gives(folder, tmp_path):
    points = np.random.default_rng(0).normal(size=(300, 3)) * [1, 2, 5] + 100
    np.save(tmp_path / "scan.npy", points)
    index = graphter.embed(graphter.load_model(folder / "probe"), [tmp_path / "scan.npy", points, points * [5, 1, 1]])
    np.testing.assert_array_equal(index.features[0], index.features[1])
    (query,) = graphter.similar(folder / "probe", points, index).queries
    assert [match.similarity > 0.99999 for match in query.matches] == [True, True, False]


def test_they_work_from_threads_and_leave_the_process_as_it_was(folder, tmp_path):
    def work(number):
        trained = graphter.pretrain(TINY, tmp_path / f"{number}")
        return graphter.embed(trained.encoder, folder / "shapes").features

    before = dict(os.environ), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(work, range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first, work(2))
    assert before == (dict(os.environ), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM))
