"""The figures in docs/results.md on strays, sparse clouds, rare classes and unfamiliar shapes.

Run it as `python -m tests.support.robustness DATA SCRATCH`, where DATA holds modelnet40/ and dales-objects/.
It scores no test split.
"""

import sys
from pathlib import Path

import h5py
import numpy as np
import torch

import graphter
from graphter import serving
from graphter.data.dataset import Dataset

NETWORK = {"data.points": 256, "data.up": "z", "model.k": 12, "model.width": 0.25, "probe.c": 0.1}
NETWORK |= {"transform.magnitude": 3, "model.decoder": "paper", "pretrain.schedule": "cosine"}
FURNITURE = ["bathtub", "bed", "chair", "desk", "dresser", "monitor", "night_stand", "sofa", "table", "toilet"]
PAIRS = [("table", "desk"), ("dresser", "night_stand"), ("vase", "flower_pot"), ("bed", "sofa"), ("bottle", "vase")]
random = np.random.default_rng(1)


def directions(count):
    ways = random.normal(size=(count, 3))
    return ways / np.linalg.norm(ways, axis=1, keepdims=True)


CHANGES = {
    "clean": lambda cloud: cloud,
    "one stray at 4 radii": lambda cloud: np.r_[cloud, 4 * directions(1)],
    "1% strays at 1 to 1.5 radii": lambda cloud: np.r_[cloud, directions(10) * random.uniform(1, 1.5, (10, 1))],
    "1% strays in a cube of 2 radii": lambda cloud: np.r_[cloud, random.uniform(-2, 2, (10, 3))],
    "a clump of 1% at 3 radii": lambda cloud: np.r_[cloud, 3 * directions(1) + random.normal(0, 0.03, (10, 3))],
    "a quarter of data.points": lambda cloud: cloud[:64],
}


class Study:
    def __init__(self, data, scratch):
        self.data, self.scratch = data, scratch
        config = NETWORK | {"data.source": data / "modelnet40", "pretrain.epochs": 3}
        self.encoder = graphter.pretrain(config, scratch / "run").encoder
        whole = Dataset(graphter.load_config(config, {"data.points": 1024}).data)
        self.classes = np.array(whole.classes)
        (self.train, self.labels), (self.val, self.val_labels) = (
            (clouds.double().numpy(), self.classes[labels]) for clouds, labels, _ in map(whole.load, ("train", "val"))
        )

    def probe(self, name, clouds=None, labels=None, **changes):
        """The served model and the result of a probe, on these shapes if there are any."""
        if clouds is not None:
            np.savez(self.scratch / f"{name}.npz", points=clouds, labels=labels, split=["train"] * len(labels))
            changes["data.source"] = self.scratch / f"{name}.npz"
        probed = graphter.probe(self.encoder, changes, self.scratch / name)
        return serving._load_pyfunc(str(probed.model)), probed

    def real_scans(self):
        for treatment in (1, 2):
            model, _ = self.probe(f"all-{treatment}", **{"data.treatment": treatment})
            for name, change in CHANGES.items():
                found = model.predict(list(map(change, self.val)))
                print(f"treatment {treatment}, {name}: {(found['label'] == self.val_labels).mean():.1%}")
            found, shuffled = model.predict(self.val), model.predict(self.val[:, random.permutation(1024)])
            print(f"  labels that a shuffle changes: {(found['label'] != shuffled['label']).mean():.1%}")

    def sparse_training(self):
        clouds = [cloud[:64] if at % 2 else cloud for at, cloud in enumerate(self.train[:3000])]
        for at, (cloud, label) in enumerate(zip(clouds, self.labels, strict=False)):
            (self.scratch / "mixed" / label).mkdir(parents=True, exist_ok=True)
            np.save(self.scratch / "mixed" / label / f"{at}.npy", cloud)
        for treatment in (1, 2):
            model, _ = self.probe(
                f"mixed-{treatment}", **{"data.source": self.scratch / "mixed", "data.treatment": treatment}
            )
            scores = [(model.predict(each)["label"] == self.val_labels).mean() for each in (self.val, self.val[:, :64])]
            print(f"treatment {treatment}, trained half on sparse: {scores[0]:.1%} dense, {scores[1]:.1%} sparse")

    def own_sets(self):
        shapes, labels = self.train[:3000], np.searchsorted(self.classes, self.labels[:3000])
        placed = np.take_along_axis(shapes, shapes[..., :1].argsort(1), 1) * random.uniform(1, 5, (3000, 1, 1))
        for name, clouds in (("as they are", shapes), ("as scanned", placed + random.uniform(-500, 500, (3000, 1, 3)))):
            with h5py.File(source := self.scratch / f"{name}.h5", "w") as file:
                file["data"], file["label"] = clouds.astype(np.float32), labels
            for treatment in (1, 2):
                _, probed = self.probe(
                    f"{name}-{treatment}", **{"data.source": source, "data.treatment": treatment, "probe.folds": 3}
                )
                print(f"treatment {treatment}, HDF5 {name}: {probed.metrics['val/accuracy']:.1%}")

    def lidar(self):
        for treatment in (1, 2):
            changes = {"data.source": self.data / "dales-objects", "data.treatment": treatment}
            model, probed = self.probe(f"dales-{treatment}", **changes)
            print(f"treatment {treatment}, DALES: {probed.metrics['val/accuracy']:.1%}")
        print(f"  noise flagged: {1 - model.predict(random.normal(size=(300, 1024, 3)))['familiar'].mean():.1%}")

    def familiar(self):
        known, is_known = np.isin(self.labels, FURNITURE), np.isin(self.val_labels, FURNITURE)
        few = random.permutation(np.flatnonzero(known))[:400]
        models = {"40 classes": (self.probe("all-2")[0], np.ones_like(is_known))}
        models["10 classes, 400 shapes"] = self.probe("furniture", self.train[few], self.labels[few])[0], is_known
        for name, (model, own) in models.items():
            others = self.train[np.isin(self.labels, ["bench", "bookshelf", "stool", "tv_stand", "wardrobe"])][:300]
            inputs = {
                "held out": self.val[own],
                "noise": random.normal(size=(300, 1024, 3)),
                "sparse": self.val[own, :64],
            }
            inputs |= {} if own.all() else {"other furniture": others}
            print(
                name,
                "flags",
                {kind: f"{1 - model.predict(each)['familiar'].mean():.1%}" for kind, each in inputs.items()},
            )
        fitted = graphter.load_model(self.scratch / "furniture")
        logits = fitted(torch.stack([fitted.encoder.prepare(cloud) for cloud in self.val[is_known]]))
        right = np.array(fitted.classes)[logits.argmax(1)] == self.val_labels[is_known]
        sure = [(logits * scale).softmax(1).amax(1).mean() for scale in (fitted.temperature, 1)]
        print(f"  {right.mean():.1%} right; mean probability {sure[0]:.1%} before the temperature, {sure[1]:.1%} after")

    def rare_classes(self):
        for common, rare in PAIRS:
            recalls = {"auto": [], False: []}
            for draw in range(4):
                many, few = (random.permutation(np.flatnonzero(self.labels == name)) for name in (common, rare))
                size = min(200, len(many) - 40)
                chosen = np.r_[many[:size], few[:12]]
                for balance, own in recalls.items():
                    model, _ = self.probe(
                        f"{rare}-{draw}-{balance}",
                        self.train[chosen],
                        self.labels[chosen],
                        **{"probe.balance": balance, "probe.c": 0.03},
                    )
                    new = {rare: few[12:112], common: many[size : size + 100]}
                    own.append(
                        [(model.predict(self.train[rows])["label"] == name).mean() for name, rows in new.items()]
                    )
            print(
                f"12 {rare} against {size} {common}:",
                {key: np.mean(own, 0).round(2).tolist() for key, own in recalls.items()},
            )


if __name__ == "__main__":
    study = Study(*(Path(word).absolute() for word in sys.argv[1:]))
    for part in (
        study.real_scans,
        study.familiar,
        study.rare_classes,
        study.lidar,
        study.own_sets,
        study.sparse_training,
    ):
        part()
