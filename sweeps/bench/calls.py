"""The benchmark's work in Python. Each function loads what it needs, and returns the seconds of the work alone.

They import within their bodies, so that no process's time and memory include the libraries of another.
"""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import graphter
from graphter.config.settings import Tree
from graphter.io.packed_arrays import packed, unpacked

_WARM_UP = 2  # clouds
_BATCH_POINTS = 1 << 12  # larger batches fall out of a CPU's cache
_REQUEST_CLOUDS = 500
_CATEGORY = "0"


def bare_network(model: Path, with_head: bool, clouds: Path) -> float:
    """Run the network on clouds that need no treatment, and drop its answers."""
    import torch

    from graphter.runtime.memory import reusing_memory

    network = graphter.load_model(model)

    def run(batch: NDArray[Any]) -> object:
        points = torch.from_numpy(batch)
        category = 0 if network.parts else None
        return network(points, category, torch.ones(len(points))) if with_head else network.encoder.embed(points)

    with torch.no_grad(), reusing_memory():
        return _in_batches(run, clouds)


def onnx_runtime(file: Path, clouds: Path) -> float:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]

    def run(batch: NDArray[Any]) -> object:
        given = {"points": batch, "size": np.ones(len(batch), np.float32), "category": np.zeros(len(batch), np.int64)}
        return session.run(None, {name: given[name] for name in names})

    return _in_batches(run, clouds)


def in_python(model: Path, with_head: bool, clouds: Path) -> float:
    network = graphter.load_model(model)
    if not with_head:
        return _warm(lambda points: graphter.embed(network, points), clouds)
    return _warm(
        lambda points: graphter.predict(network, points, category=_CATEGORY if network.parts else None), clouds
    )


def mlflow_model(store: str, address: str, clouds: Path) -> float:
    from sweeps.tracking.client.loading import load_registered

    model = load_registered(store, address)
    params = {"category": _CATEGORY} if model.metadata.get_params_schema() else None
    return _warm(lambda points: model.predict(points, params), clouds)


def served_model(store: str, address: str, takes_category: bool, is_packed: bool, clouds: Path) -> float:
    """Send the clouds to `mlflow models serve`, as JSON's numbers or packed, and read its answers."""
    from urllib.request import ProxyHandler, Request, build_opener

    from sweeps.tracking.server import serving_model

    def ask(points: NDArray[Any]) -> None:
        for first in range(0, len(points), _REQUEST_CLOUDS):
            batch = points[first : first + _REQUEST_CLOUDS]
            body: dict[str, Any] = {"inputs": [packed(batch)] if is_packed else batch.tolist()}
            body |= {"params": {"category": _CATEGORY}} if takes_category else {}
            request = Request(f"{url}/invocations", json.dumps(body).encode(), {"Content-Type": "application/json"})
            with build_opener(ProxyHandler({})).open(request) as answer:
                if isinstance(found := json.load(answer)["predictions"], str):
                    unpacked(found)

    with serving_model(store, address, Path("server.log").absolute()) as url:
        return _warm(ask, clouds)


def evaluate(model: Path, clouds: Path) -> float:
    network = graphter.load_model(model)
    graphter.predict(network, _points(clouds)[:_WARM_UP])
    return _timed(graphter.evaluate, network, clouds)


def similar(model: Path, queries: Path, index: Path) -> float:
    network = graphter.load_model(model)
    return _warm(lambda points: graphter.similar(network, points, index), queries)


def library_read(folder: Path) -> float:
    """Read the coordinates of a folder's files, with the usual library of their format."""
    import laspy
    import trimesh

    def read(file: Path) -> object:
        return laspy.read(file).xyz if file.suffix == ".las" else trimesh.load(file, process=False)

    return sum(_timed(read, file) for file in folder.iterdir())


def prepare(folder: Path) -> float:
    import laspy  # noqa: F401 (as for `library_read`, no import is timed)

    graphter.load_config()
    np.save("few.npy", np.random.default_rng(0).normal(size=(2000, 3)))
    graphter.read_cloud("few.npy", 8)
    return _timed(graphter.prepare_data, folder, "prepared.h5")


def probe(settings: Tree, clouds: Path) -> float:
    """Embed the shapes with an untrained encoder, and fit, score and calibrate the linear probe."""
    config = graphter.load_config(settings, {"data.source": clouds, "probe.folds": 1})
    graphter.probe("random", graphter.load_config(config, {"data.source": "synthetic", "data.limit": 20}), "warm")
    return _timed(graphter.probe, "random", config, "probe")


def _points(clouds: Path) -> NDArray[Any]:
    return np.load(clouds)["points"]


def _timed(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def _warm(work: Callable[[NDArray[Any]], object], clouds: Path) -> float:
    work((points := _points(clouds))[:_WARM_UP])
    return _timed(work, points)


def _in_batches(run: Callable[[NDArray[Any]], object], clouds: Path) -> float:
    points = _points(clouds)
    points -= points.mean(1, keepdims=True)
    points /= np.abs(points).max((1, 2), keepdims=True)
    size = max(1, _BATCH_POINTS // points.shape[1])
    run(points[:_WARM_UP])
    return sum(_timed(run, points[first : first + size]) for first in range(0, len(points), size))
