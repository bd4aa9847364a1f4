"""Scores that leaks and rare classes cannot inflate, and predictions that know their limits."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import graphter
from graphter import serving
from graphter.data.dataset import Dataset
from graphter.data.sources.synthetic import SyntheticSource
from graphter.evaluation.balance import shape_weights
from graphter.evaluation.calibration import temperature_for
from graphter.probes.logistic import fit_linear
from tests.support.helpers import arguments
from tests.support.shapes import CLASSES, mesh, write_meshes
from tests.unit.graphter.test_cli import invoke
from tests.unit.graphter.test_own_data import SMALL, result_of
from tests.unit.graphter.test_sources import dataset

WHOLE = SMALL | {"data.limit": None, "model.width": 0.25}


def scans(count, seed, points=200):
    random = np.random.default_rng(seed)
    return np.array([mesh(CLASSES[at % 3], random).sample(points, seed=seed * count + at) for at in range(count)])


def save(folder, clouds, labels):
    for at, (cloud, label) in enumerate(zip(clouds, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        np.save(folder / str(label) / f"{at:03d}.npy", cloud)
    return folder


def slightly_turned(clouds, seed=0):
    turns = Rotation.from_rotvec(np.random.default_rng(seed).normal(0, 0.05, (len(clouds), 3))).as_matrix()
    return (clouds @ turns)[:, ::-1].round(4)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    source = save(folder / "scans", scans(300, 0), [CLASSES[at % 3] for at in range(300)])
    graphter.probe("random", WHOLE | {"data.source": source}, folder / "probe")
    return folder


def test_stated_test_shapes_that_are_copies_are_not_scored(tmp_path):
    random = np.random.default_rng(0)
    clouds, labels = random.normal(size=(120, 64, 3)), random.integers(4, size=120)
    test = np.r_[slightly_turned(clouds[:40]) * [-3, 3, 3], clouds[80:]]
    for split, own, own_labels in (
        ("train", clouds[:80], labels[:80]),
        ("test", test, np.r_[labels[:40], labels[80:]]),
    ):
        with h5py.File(tmp_path / f"ply_data_{split}0.h5", "w") as file:
            file["data"], file["label"] = own, own_labels
    words = (
        "probe",
        "random",
        *arguments(WHOLE),
        f"data.source={tmp_path}",
        "probe.c=10",
        "--test",
        "--out",
        tmp_path / "p",
    )
    probed, scored = result_of(*words), result_of("evaluate", tmp_path / "p", tmp_path)
    assert probed["copies"] == {"test": 40} and probed["metrics"]["test/accuracy"] < 0.45
    assert (scored["shapes"], scored["copies"], scored["seen"]) == (40, 40, False)
    assert (
        scored["metrics"].items() <= probed["metrics"].items()
        and "40 test shapes are not scored" in invoke(*words).stdout
    )


def test_drawn_splits_and_folds_keep_turned_copies_together(tmp_path):
    random = np.random.default_rng(0)
    clouds, labels = random.normal(size=(40, 64, 3)), random.integers(4, size=40)
    source = save(
        tmp_path / "in", np.concatenate([slightly_turned(clouds, seed) for seed in range(4)]), np.tile(labels, 4)
    )
    probed = graphter.probe("random", WHOLE | {"data.source": source, "probe.c": 10}, tmp_path / "probe", test=True)
    data = dataset(source)
    by_split = [{int(name[-7:-4]) % 40 for name in data.source.names(split)} for split in ("train", "test")]
    assert not by_split[0] & by_split[1] and sum(data.sizes.values()) == 160 and data.sizes["val"] % 4 == 0
    assert probed.folds == 5 and probed.metrics["val/accuracy"] < 0.5


@pytest.mark.parametrize("stated", [False, True])
@pytest.mark.parametrize("twin", [[-1, 1, 1], [2, 2, 2]])
def test_twins_with_another_label_are_never_dropped(tmp_path, twin, stated):
    clouds = np.random.default_rng(0).normal(size=(20, 50, 3))
    splits = {"split": ["train"] * 15 + ["test"] * 10 + ["train"] * 15} if stated else {}
    np.savez(tmp_path / "a.npz", points=np.r_[clouds, clouds * twin], labels=["one"] * 20 + ["other"] * 20, **splits)
    data = dataset(tmp_path / "a.npz")
    assert sum(data.sizes.values()) == 40 and not data.copies
    assert data.labels("test").bincount().tolist() == ([5, 5] if stated else [4, 4])


def test_a_test_split_of_nothing_but_copies_is_refused(tmp_path):
    clouds, labels = scans(12, 0), np.arange(12) % 3
    np.savez(tmp_path / "a.npz", x_train=clouds, y_train=labels, x_test=clouds[:6], y_test=labels[:6])
    with pytest.raises(graphter.InputError, match=r"All 6 test shapes .* are copies"):
        graphter.probe("random", SMALL | {"data.source": tmp_path / "a.npz"}, tmp_path / "probe", test=True)


def test_evaluate_knows_its_shapes_under_any_path_and_name(fitted, tmp_path):
    data = Dataset(graphter.load_model(fitted / "probe").config.data)
    names = data.source.names("train")[::8]
    known, labels = (
        np.array([np.load(fitted / "scans" / name) for name in names]),
        [name.split("/")[0] for name in names],
    )
    np.savez(tmp_path / "known.npz", points=slightly_turned(known), labels=labels)
    mixed = {"points": np.r_[known, scans(9, 5)], "labels": [*labels, *CLASSES * 3]}
    np.savez(tmp_path / "mixed.npz", **mixed)
    np.savez(tmp_path / "stated.npz", **mixed, split=["test"] * 39)
    found = [result_of("evaluate", fitted / "probe", tmp_path / f"{name}.npz") for name in ("known", "mixed", "stated")]
    counts = [(each["shapes"], each["seen"], each["seen_shapes"], each["copies"]) for each in found]
    assert counts == [(30, True, 30, 0), (39, True, 30, 0), (9, False, 0, 30)]
    assert found[1]["unseen_metrics"] == found[2]["metrics"]


def test_evaluate_knows_the_shapes_of_a_set_that_is_used_as_stored(tmp_path):
    model, source = graphter.probe("random", SMALL | {"data.limit": None}, tmp_path / "probe").model, SyntheticSource(2)
    clouds = np.concatenate([source.read(split, np.arange(10), 64).points for split in ("train", "test")])
    np.savez(tmp_path / "a.npz", points=clouds, labels=source.classes * 2)
    assert result_of("evaluate", model, tmp_path / "a.npz")["seen_shapes"] == 10


@pytest.mark.parametrize(
    "key",
    ["data.augment=rotate", "data.unlabelled=synthetic", "data.val_fraction=0.3", "data.source=synthetic", "seed=3"],
)
def test_evaluate_refuses_keys_that_it_would_ignore(fitted, key):
    assert key.partition("=")[0] in invoke("evaluate", fitted / "probe", fitted / "scans", key, code=2).stderr


def test_classes_without_a_scored_shape_are_named(fitted, tmp_path):
    write_meshes(tmp_path / "in", "{split}/{kind}/{number}.{suffix}")
    shutil.rmtree(tmp_path / "in/test/cone")
    words = (
        "probe",
        "random",
        *arguments(SMALL),
        f"data.source={tmp_path / 'in'}",
        "--test",
        "--out",
        tmp_path / "probe",
    )
    assert result_of(*words)["unscored"] == {"test": ["cone"]} and "no test shape is of cone" in invoke(*words).stdout
    assert "no test shape is of cone" in invoke("evaluate", fitted / "probe", tmp_path / "in").stdout


def test_weighted_classes_are_scikit_learns():
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [80, 15, 5])
    features = StandardScaler().fit_transform(random.normal(size=(100, 6)) + labels[:, None] / 2)
    state, _ = fit_linear(
        torch.tensor(features), torch.tensor(labels), 3, 0.5, shape_weights(torch.tensor(labels), True)
    )
    reference = LogisticRegression(alpha=1 / 0.5, class_weight="balanced", tol=1e-10).fit(features, labels)
    np.testing.assert_allclose(state["linear.weight"], reference.coef_, atol=5e-3)


@pytest.mark.parametrize("kind", ["linear", "head"])
def test_a_rare_class_is_found_beside_a_similar_common_one(tmp_path, kind):
    def boxes(count, height, seed):
        random = np.random.default_rng(seed)
        return random.uniform(-1, 1, (count, 64, 3)) * random.normal([2, 1, height], 0.1, (count, 1, 3))

    np.savez(
        tmp_path / "a.npz", points=np.r_[boxes(200, 0.7, 0), boxes(12, 1.0, 1)], labels=["car"] * 200 + ["van"] * 12
    )
    recalls = {}
    for balance in ("auto", False):
        config = WHOLE | {
            "data.source": tmp_path / "a.npz",
            "probe.balance": balance,
            "probe.kind": kind,
            "probe.batch_size": 32,
        }
        probed = graphter.probe("random", config | {"probe.lr": 0.02}, tmp_path / str(balance))
        assert ("Weights" in probed.notes) == bool(balance)
        found = serving._load_pyfunc(str(probed.model)).predict(np.r_[boxes(100, 0.7, 2), boxes(100, 1.0, 3)])["label"]
        recalls[balance] = (found[:100] == "car").mean(), (found[100:] == "van").mean()
    assert recalls["auto"][1] > recalls[False][1] + 0.2
    assert kind == "head" or (recalls["auto"][0] >= 0.8 and recalls["auto"][1] >= 0.6)


@pytest.mark.parametrize("overconfidence", [0.3, 1, 4])
def test_the_temperature_undoes_overconfidence(overconfidence):
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(4000, 5, generator=generator)
    labels = logits.softmax(1).multinomial(1, generator=generator)[:, 0]
    assert temperature_for(overconfidence * logits, labels, False) == pytest.approx(overconfidence, rel=0.06)


def test_a_few_right_answers_are_no_certainty():
    logits = torch.tensor([[3.0, 0], [0, 3]]).repeat(4, 1)
    assert (logits / temperature_for(logits, torch.arange(8) % 2, False)).softmax(1).max() == pytest.approx(
        0.9, abs=1e-3
    )


def test_guesses_get_low_probabilities(tmp_path):
    random = np.random.default_rng(0)
    np.savez(tmp_path / "a.npz", points=random.normal(size=(200, 64, 3)), labels=random.integers(4, size=200))
    model = graphter.probe(
        "random", WHOLE | {"data.source": tmp_path / "a.npz", "probe.c": 1}, tmp_path / "probe"
    ).model
    assert serving._load_pyfunc(str(model)).predict(random.normal(size=(50, 64, 3)))["probability"].mean() < 0.35


def test_noise_and_sparse_clouds_are_not_familiar(fitted):
    model, new = serving._load_pyfunc(str(fitted / "probe/model.pt")), scans(300, 1)
    assert 0.01 <= 1 - model.predict(new)["familiar"].mean() <= 0.1
    assert model.predict(np.random.default_rng(0).normal(size=(100, 200, 3)))["familiar"].mean() <= 0.2
    assert not model.predict(new[:30, :16])["familiar"].any()


def test_a_shapes_answer_does_not_depend_on_its_company(fitted):
    model, random = graphter.load_model(fitted / "probe"), np.random.default_rng(0)
    clouds = [*scans(130, 1), *scans(10, 2)[:, :16], *random.normal(size=(10, 200, 3))]
    clouds, batches = [clouds[at] for at in random.permutation(len(clouds))], []
    model.encoder.register_forward_pre_hook(lambda _, given: batches.append(len(given[0])))
    rows, features = graphter.predict(model, clouds).predictions, graphter.embed(model, clouds).features
    assert 2 < len(batches) < len(clouds) / 4 and {row.familiar for row in rows} == {True, False}
    for cloud, row, vector in zip(clouds, rows, features, strict=True):
        (alone,) = graphter.predict(model, cloud).predictions
        assert (alone.label, alone.familiar) == (row.label, row.familiar)
        assert alone.probability == pytest.approx(row.probability, abs=1e-4)
        assert np.allclose(graphter.embed(model, cloud).features[0], vector, atol=1e-4)


@pytest.mark.parametrize("cloud", [[[0, 1, 2], [3, 4]], [["a", "b", "c"]], {"x": 1}])
def test_a_served_model_names_a_cloud_that_is_no_table_of_numbers(fitted, cloud):
    with pytest.raises(graphter.InputError, match="Cloud 1 must be rows of numbers"):
        serving._load_pyfunc(str(fitted / "probe/model.pt")).predict([scans(3, 1)[0], cloud])


def test_every_output_of_predict_says_what_is_familiar(fitted, tmp_path):
    np.save(tmp_path / "cone.npy", scans(3, 1)[1])
    np.save(tmp_path / "sparse.npy", scans(3, 1)[1, :9])
    words = "predict", fitted / "probe", tmp_path / "cone.npy", tmp_path / "sparse.npy", "--out", tmp_path
    (tmp_path / "predictions.csv").write_bytes(b"name,label,probability\r\n")  # as release 0.5 wrote it
    rows = result_of(*words)["predictions"]
    with (tmp_path / "predictions.csv").open() as table:
        assert [row["familiar"] for row in csv.DictReader(table)] == ["true", "false"]
    assert [row["familiar"] for row in rows] == [True, False] and "Not familiar: 1 of 2" in invoke(*words).stdout
    model = graphter.load_model(fitted / "probe")
    assert model(model.encoder.prepare(tmp_path / "cone.npy")[None]).softmax(1).max() == pytest.approx(
        rows[0]["probability"]
    )


def test_shapes_with_another_up_axis(fitted, tmp_path):
    upright, labels = scans(12, 2), CLASSES * 4
    lying = upright[..., [0, 2, 1]] * [1, 1, -1]
    for name, clouds in (("z", upright), ("y", lying)):
        np.savez(tmp_path / f"{name}.npz", points=clouds, labels=labels)

    def results(name, *up):
        inputs, features = (fitted / "probe", tmp_path / f"{name}.npz", *up), tmp_path / f"{name}{len(up)}-features.npz"
        invoke("embed", *inputs, "--out", features)
        similar = result_of("similar", *inputs, "--in", tmp_path / "z0-features.npz")
        return (
            np.load(features)["features"].tolist(),
            similar,
            result_of("predict", *inputs),
            result_of("evaluate", *inputs),
        )

    expected = results("z")
    assert results("y", "--up", "y") == expected == results("z", "--up", "z") and results("y")[0] != expected[0]
    invoke("embed", fitted / "probe", tmp_path / "y.npz", "--up", "y", "--per-point", "--out", tmp_path / "points.npz")
    assert np.abs(np.load(tmp_path / "points.npz")["points"][0, :, None] - lying[0]).sum(2).min(1).max() < 1e-4


def test_starting_from_a_run_takes_its_data(tmp_path):
    write_meshes(tmp_path / "in")
    first = graphter.pretrain(
        SMALL | {"data.source": tmp_path / "in", "data.points": 12, "data.val_fraction": 0.3}, tmp_path / "first"
    )
    invoke("pretrain", f"pretrain.init={tmp_path / 'first'}", "pretrain.epochs=1", "--out", tmp_path / "second")
    assert graphter.load_encoder(tmp_path / "second").config.data == graphter.load_encoder(first.encoder).config.data


@pytest.mark.slow
def test_predicting_where_neither_the_package_nor_the_cache_can_be_written(fitted, tmp_path):
    """Files stand where the folders would be made, since permissions do not stop root."""
    package = shutil.copytree(
        Path(graphter.__file__).parent, tmp_path / "site/graphter", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "ops/cpu/__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "tmp").mkdir()
    environment = os.environ | {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    command = [sys.executable, "-m", "graphter", "predict", fitted / "probe", fitted / "scans/cone", "--json"]
    found = json.loads(subprocess.check_output(command, cwd=package.parent, env=environment))
    assert {row["label"] for row in found["predictions"]} == {"cone"} and list((tmp_path / "tmp").rglob("*.nbi"))


@pytest.mark.parametrize("module", ["graphter", "sweeps"])
def test_the_version(module):
    assert (
        subprocess.check_output([sys.executable, "-m", module, "--version"], text=True)
        == f"graphter {graphter.__version__}\n"
    )
