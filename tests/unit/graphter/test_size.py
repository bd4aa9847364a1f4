"""`data.size`: a head that knows how large a shape is."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import graphter
from graphter import InputError, serving
from graphter.models.scales import log_sizes
from tests.support.scans import SMALL, boxes

LABELS = np.arange(90) % 3
CLOUDS = boxes(90) * 4.0 ** LABELS[:, None, None]


def probed(folder, clouds, labels=LABELS, **given):
    np.savez(folder / "set.npz", points=clouds, labels=labels)
    return graphter.probe("random", SMALL | {"data.source": folder / "set.npz"} | given, folder / "probe", test=True)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return probed(tmp_path_factory.mktemp("size"), CLOUDS)


def test_the_four_sizes_of_a_turned_box():
    corners = np.array([[x, y, z] for x in (-3, 3) for y in (-2, 2) for z in (-1, 1)]) / 4
    turned = torch.tensor(Rotation.from_euler("z", 0.7).apply(corners))[None]
    assert log_sizes(turned, torch.tensor([4.0]), "z").exp()[0].tolist() == pytest.approx([2, 1, 3, 2], rel=1e-3)
    assert log_sizes(turned[..., [0, 2, 1]], torch.tensor([4.0]), "y").exp()[0, 0] == pytest.approx(2, rel=1e-3)


def test_size_is_used_where_it_tells_classes_apart(result, tmp_path):
    assert result.metrics["val/accuracy"] > 0.95 and result.metrics["test/accuracy"] > 0.9 and "Size" in result.notes
    assert probed(tmp_path, CLOUDS, **{"data.size": False}).metrics["val/accuracy"] < 0.55
    assert graphter.embed(result.model, CLOUDS[0]).features.shape == (1, 256)


@pytest.mark.parametrize("seed", range(4))
def test_size_is_not_used_where_files_have_arbitrary_units(tmp_path, seed):
    random = np.random.default_rng(seed)
    clouds = boxes(90, seed=seed) * (1 + np.eye(3)[LABELS, None] / 2) * random.lognormal(0, 2 * (seed % 2), (90, 1, 1))
    clouds /= 1 if seed % 2 else np.linalg.norm(clouds, axis=2).max(1)[:, None, None]
    model = graphter.load_model(probed(tmp_path, clouds).model)
    assert not model.uses_size and model(model.encoder.prepare(clouds[0])[None]).shape == (1, 3)


def test_every_door_gives_the_same_answer(result):
    model, clouds = graphter.load_model(result.model), boxes(6, seed=5) * 4.0 ** LABELS[:6, None, None] + 1000
    found = graphter.predict(model, clouds).predictions
    assert [each.label for each in found] == list("012012")
    assert [model(**model.prepare(each)).softmax(1).max().item() for each in clouds] == pytest.approx(
        [each.probability for each in found]
    )
    assert list(serving._load_pyfunc(str(result.model)).predict(clouds)["label"]) == list("012012")
    with pytest.raises(InputError, match=r"model\(\*\*model.prepare\(shape\)\)"):
        model(model.encoder.prepare(clouds[0])[None])


def test_a_shape_in_other_units_is_not_familiar(result):
    clouds = boxes(30, seed=5) * 4.0 ** LABELS[:30, None, None]
    shares = [
        np.mean([each.familiar for each in graphter.predict(result.model, clouds * factor).predictions])
        for factor in (1, 1000, 100, 0.001)
    ]
    assert shares[0] > 0.7 and shares[1:] == [0, 0, 0]


@pytest.mark.parametrize("kind", ["head", "finetune"])
def test_the_papers_head_gets_the_size_too(tmp_path, kind):
    found = probed(tmp_path, CLOUDS, **{"probe.kind": kind, "probe.epochs": 12, "probe.batch_size": 16})
    assert found.metrics["test/accuracy"] > 0.8


def test_a_set_without_sizes_cannot_be_made_to_use_them(tmp_path):
    with pytest.raises(InputError, match="without its shapes' sizes"):
        graphter.probe("random", SMALL | {"data.size": True}, tmp_path)


def test_airborne_lidar(reference, tmp_path):
    settings = {"data.source": reference / "data/dales-objects", "data.points": 256, "model.width": 0.25}
    sized, plain = (
        graphter.probe("random", settings | {"data.size": each}, tmp_path / str(each)) for each in ("auto", False)
    )
    assert sized.metrics["val/accuracy"] > max(0.95, plain.metrics["val/accuracy"])
