"""Free poses and labelled meshes on real data: python -m tests.support.own_problems DATA SCRATCH poses|parts"""

import shutil
import sys
from pathlib import Path

import h5py
from scipy.spatial.transform import Rotation

import graphter

OF_SHAPES = {"data.up": "z", "data.points": 512, "data.resample": "farthest", "model.k": 48, "probe.folds": 3}
OF_PARTS = {"task": "segmentation", "data.up": "y", "data.points": 128, "data.resample": "farthest", "model.k": 10}
OF_PARTS |= {"model.width": 0.5, "pretrain.epochs": 40, "pretrain.batch_size": 8}
OF_PARTS |= {"pretrain.objective.contrastive": 0.3, "pretrain.views.turn": False}


def poses(data, scratch):
    posed = scratch / "posed"
    shutil.copytree(data / "data/modelnet40", posed, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for seed, path in enumerate(sorted(posed.glob("*.h5"))):
        with h5py.File(path, "r+") as file:
            file["data"][:] = file["data"][:] @ Rotation.random(len(file["data"]), rng=seed).as_matrix()
    rows = {"upright": {"data.source": data / "data/modelnet40"}, "free": {}, "pca": {"data.align": "pca"}}
    for name, changes in (rows | {"half": rows["pca"] | {"data.turns": "half"}}).items():
        yield name, graphter.probe("random", OF_SHAPES | {"data.source": posed} | changes, scratch / name)


def parts(data, scratch):
    settings, probe = OF_PARTS | {"data.source": data / "data/coseg-chairs"}, {"probe.points": 512, "probe.folds": 1}
    yield "untrained", graphter.probe("random", settings | probe | {"probe.c": 0.3}, scratch / "untrained", test=True)
    encoder = graphter.pretrain(settings, scratch / "run").encoder
    yield "pretrained", graphter.probe(encoder, probe | {"probe.c": 0.3}, scratch / "pretrained", test=True)
    finetune = {"probe.kind": "finetune", "probe.points": 256, "probe.epochs": 20, "probe.batch_size": 16}
    yield "finetuned", graphter.probe(encoder, finetune, scratch / "finetuned", test=True)


if __name__ == "__main__":
    data, scratch = (Path(each).absolute() for each in sys.argv[1:3])
    for name, result in {"poses": poses, "parts": parts}[sys.argv[3]](data, scratch):
        print(name, result.metrics, flush=True)
