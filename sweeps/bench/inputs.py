"""What the benchmark works on: generated shapes, their files, and models. Each is made when first needed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import graphter
from graphter.config.settings import Tree, merged
from graphter.config.tree import ConfigLike, given_settings
from graphter.io.storage import Location
from sweeps.tracking.promotion import promote_run
from sweeps.tracking.store import Store

_CLASSES, _TRAINING_SHAPES = 10, 400
_WITH_A_STRAY = 0.05  # the share of clouds


class Inputs:
    """The files in the scratch `folder`. `storage` is where a sweep's records are written, if not there."""

    def __init__(
        self, folder: Path, layers: tuple[ConfigLike, ConfigLike], seed: int, storage: Location | None
    ) -> None:
        self.folder, self.storage, self._seed = folder, storage or folder, seed
        self.settings: Tree = merged(*map(given_settings, layers))
        self.points = graphter.load_config(self.settings).data.points
        self.store = Store.in_folder(folder)

    def clouds(self, count: int, classes: int = _CLASSES) -> Path:
        """Return an .npz file of shapes with their labels and parts."""

        def write(path: Path) -> None:
            points, labels = self._shapes(count, self.points, classes)
            parts = points[..., 2] > points[..., 2].mean(1, keepdims=True)
            np.savez(path, points=points.astype(np.float32), labels=labels, parts=parts.astype(np.int16))

        return self._made(f"clouds-{count}-{classes}.npz", write)

    def files(self, count: int, points: int, suffix: str) -> Path:
        """Return a folder of scans, in LAS or PLY files."""

        def write(path: Path) -> None:
            path.mkdir()
            for number, cloud in enumerate(self._shapes(count, points, _CLASSES)[0]):
                _WRITERS[suffix](cloud, path / f"{number}.{suffix}")

        return self._made(f"{suffix}-{count}-{points}", write)

    def model(self, task: str) -> Path:
        """Return a probe's folder. Its encoder is untrained, which takes as long as a trained one."""
        settings = merged(self.settings, {"task": task, "data": {"source": str(self.clouds(_TRAINING_SHAPES))}})
        return self._made(task, lambda path: graphter.probe("random", merged(settings, {"probe": {"folds": 1}}), path))

    def registered(self, task: str, with_head: bool) -> str:
        """Return the address of that model in `store`."""

        def register(mark: Path) -> None:
            promote_run(self.model(task), task, self.store)
            mark.touch()

        self._made(f"{task}.registered", register)
        return f"models:/{task}{'-predictor' * with_head}@best"

    def exported(self, task: str, with_head: bool) -> Path:
        load = graphter.load_model if with_head else graphter.load_encoder
        return self._made(f"{task}-{with_head}.onnx", lambda path: graphter.export(load(self.model(task)), path))

    def index(self, count: int) -> Path:
        model = self.model("classification")
        return self._made(f"index-{count}.npz", lambda path: graphter.embed(model, self.clouds(count), out=path))

    def _made(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (path := self.folder / name).exists():
            make(path)
        return path

    def _shapes(self, count: int, points: int, classes: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Draw noisy surfaces between diamonds and boxes, anywhere and of any size. Each class has its proportions."""
        kinds, random = np.random.default_rng(self._seed), np.random.default_rng([self._seed, count, points])
        labels = np.arange(count) % classes
        powers = kinds.uniform(1, 6, (classes, 1, 1))[labels]
        extents = kinds.uniform(0.3, 1, (classes, 1, 3))[labels] * random.uniform(0.95, 1.05, (count, 1, 3))
        clouds = random.normal(size=(count, points, 3))
        clouds *= extents / (np.abs(clouds) ** powers).sum(2, keepdims=True) ** (1 / powers)
        clouds += random.normal(0, 0.005, clouds.shape)
        clouds[random.random(count) < _WITH_A_STRAY, 0] += 5
        return clouds * random.uniform(5, 20, (count, 1, 1)) + random.uniform(-50, 50, (count, 1, 3)), labels


def _write_las(points: NDArray[Any], path: Path) -> None:
    import laspy

    scan = laspy.create()
    scan.header.scales = np.full(3, 1e-4)
    scan.x, scan.y, scan.z = points.T
    scan.write(path)


def _write_ply(points: NDArray[Any], path: Path) -> None:
    import trimesh

    trimesh.PointCloud(points).export(path)


_WRITERS = {"las": _write_las, "ply": _write_ply}
