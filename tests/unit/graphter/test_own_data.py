"""From a user's folder to an encoder, and from the encoder to answers."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import graphter
from graphter import InputError, serving
from graphter.data.dataset import LABELLED, Dataset
from graphter.data.splits import assign_folds
from tests.support.helpers import TINY, arguments, assert_same_weights
from tests.support.shapes import CLASSES, mesh, write_meshes, write_shapenet_text
from tests.unit.graphter.test_cli import invoke

SMALL = TINY | {"data.points": 64, "model.k": 8}


def result_of(*words):
    return json.loads(invoke(*words, "--json").stdout)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    files = write_meshes(folder / "meshes")
    invoke("pretrain", *arguments(SMALL), f"data.source={folder / 'meshes'}", "--out", folder / "run")
    return folder, files, result_of("probe", folder / "run", "--test", "--out", folder / "probe")


def test_predict_names_the_class_of_a_moved_and_rescaled_mesh(trained, tmp_path):
    folder, files, probed = trained
    assert probed["folds"] == 5 and probed["metrics"]["val/accuracy"] > 0.9
    originals = [next(path for path, own in files.items() if own == kind) for kind in CLASSES]
    for number, path in enumerate(originals):
        trimesh.load(path, process=False).apply_scale(0.03).apply_translation([6e5, 5e6, 200]).export(
            tmp_path / f"={number}.off"
        )
    found = result_of("predict", folder / "probe", *sorted(tmp_path.iterdir()), *originals, "--out", tmp_path / "out")
    moved, unmoved = found["predictions"][:3], found["predictions"][3:]
    assert [each["label"] for each in moved] == list(CLASSES) and moved[1]["name"] == str(tmp_path / "=1.off")
    assert [each["probability"] for each in moved] == pytest.approx([each["probability"] for each in unmoved], abs=0.01)
    with (tmp_path / "out/predictions.csv").open() as table:
        assert [row["label"] for row in csv.DictReader(table)] == 2 * list(CLASSES)


def test_every_way_in_gives_the_cloud_that_training_saw(trained, tmp_path, monkeypatch):
    folder, files, _ = trained
    monkeypatch.chdir(folder)
    encoder, one = graphter.load_encoder("run"), "meshes/cone/cone_3.stl"
    invoke("data", "prepare", "meshes", "data.points=100", "--out", tmp_path / "set.h5")
    stored = []
    for given in ("meshes", tmp_path / "set.h5", one):
        invoke("embed", "run", given, "--out", tmp_path / "features.npz")
        with np.load(tmp_path / "features.npz") as arrays:
            stored.append(dict(zip(arrays["names"].tolist(), arrays["features"], strict=True)))
    assert set(stored[0]) == {str(path.relative_to(folder)) for path in files}
    expected = encoder.embed(encoder.prepare(one)[None])[0].numpy()
    for features in (stored[0][one], stored[1]["cone/cone_3.stl"], stored[2][one]):
        np.testing.assert_array_equal(features, expected)
    assert any(torch.equal(cloud, encoder.prepare(one)) for cloud in Dataset(encoder.config.data).load("all").points)

    scan = graphter.read_cloud(one, 5000) + 1e6
    np.save(tmp_path / "scan.npy", scan)
    invoke("embed", "run", tmp_path / "scan.npy", "--per-point", "--out", tmp_path / "features.npz")
    with np.load(tmp_path / "features.npz") as arrays:
        assert arrays["features"].shape == (1, 64, encoder.channels)
        np.testing.assert_allclose(arrays["points"][0], graphter.read_cloud(tmp_path / "scan.npy", 64), 0, 1e-5)
        served = serving._load_pyfunc("run/encoder.pt").predict([scan[:70], scan])[1]
        np.testing.assert_array_equal(served[: encoder.channels], arrays["features"][0].max(0))


def test_similar_shapes(trained, tmp_path):
    folder, files, _ = trained
    invoke("embed", folder / "run", folder / "meshes", "--out", tmp_path / "all.npz")
    mesh("plate", np.random.default_rng(5)).export(tmp_path / "new.ply")
    words = tmp_path / "new.ply", next(iter(files)), "--in", tmp_path / "all.npz"
    new, known = result_of("similar", folder / "probe", *words, "--top", 3)["queries"]
    assert [files[Path(match["name"])] for match in new["matches"]] == ["plate"] * 3
    assert known["matches"][0] == {"name": known["name"], "similarity": pytest.approx(1, abs=1e-5)}
    other = graphter.probe("random", SMALL, tmp_path / "other").model
    assert "another encoder made it" in invoke("similar", other, *words, code=2).stderr


def test_evaluate(trained, tmp_path):
    folder, _, probed = trained
    own = result_of("evaluate", folder / "probe", shutil.copytree(folder / "meshes", tmp_path / "moved"))
    assert (own["split"], own["shapes"]) == ("test", 6) and own["metrics"].items() <= probed["metrics"].items()
    assert not own["seen"] and result_of("evaluate", folder / "probe", tmp_path / "moved", "--split", "val")["seen"]
    write_meshes(new := tmp_path / "new", each=4, seed=1)
    shutil.rmtree(new / "ball")
    (new / "plate").rename(new / "PLATE")
    (new / "cone/cone_0.off").rename(new / "PLATE/cone_0.off")
    found = result_of("evaluate", folder / "probe", new)
    assert (found["split"], found["shapes"], found["metrics"]["test/accuracy"]) == ("all", 8, 7 / 8)
    (new / "cone").rename(new / "hat")
    assert "does not know: hat" in invoke("evaluate", folder / "probe", new, code=2).stderr


def test_bad_inputs_and_outputs_lose_nothing(trained, tmp_path):
    folder, files, _ = trained
    (tmp_path / "empty.ply").touch()
    np.savez(tmp_path / "mine.npz", points=np.ones((2, 9, 3)))
    (tmp_path / "predictions.csv").write_text("mine")
    good, before = next(iter(files)), {path: path.read_bytes() for path in tmp_path.iterdir()}
    inputs = tmp_path / "empty.ply", good, tmp_path / "gone.off"
    for words, message in [
        (["embed", folder / "run", *inputs, "--out", tmp_path / "a.npz"], "gone.off: there is no such file"),
        (["embed", folder / "run", good, "--out", tmp_path / "mine.npz"], "is not replaced"),
        (["embed", folder / "run", good, "--split", "test", "--out", tmp_path / "a.npz"], "--split is for prepared"),
        (["predict", folder / "run", good], "an encoder without a head"),
        (["predict", folder / "probe", good, "--out", tmp_path], "not an earlier prediction"),
        (["similar", folder / "run", good, "--in", tmp_path / "mine.npz"], "not a file of features"),
        (["evaluate", folder / "probe", folder / "meshes/ball"], "has no labels"),
        (["probe", folder / "run", f"data.source={folder}/meshes/ball", "--out", tmp_path / "p"], "has no labels"),
    ]:
        assert message in invoke(*words, code=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    found = result_of("predict", folder / "probe", *inputs, "--skip-bad")
    assert (len(found["predictions"]), len(found["skipped"])) == (1, 2)


def test_parts_for_every_original_point(tmp_path):
    source = write_shapenet_text(tmp_path / "parts", each=12)
    probed = graphter.probe(
        "random",
        SMALL | {"task": "segmentation", "data.source": source, "model.width": 0.25, "probe.c": 1},
        tmp_path / "probe",
    )
    assert probed.folds == 5 and probed.metrics["val/miou"] > 0.7
    scan = np.random.default_rng(1).uniform(-1, 1, (3000, 3)) * [2, 2, 1] + [6e5, 5e6, 0]
    (inputs := tmp_path / "in").mkdir()
    np.save(inputs / "scan.npy", scan)
    trimesh.creation.box().export(inputs / "scan.ply")
    words = "predict", probed.model, inputs
    assert "Give --category, with one of: Mug, Table" in invoke(*words, code=2).stderr
    cloud, box = (
        each["file"]
        for each in result_of(*words, "--category", "table", "--out", tmp_path / "out", "--ply")["predictions"]
    )
    written = trimesh.load(cloud)
    labels = written.metadata["_ply_raw"]["vertex"]["data"]["label"]
    assert np.array_equal(written.vertices, scan) and (labels == 47 + (scan[:, 1] > 5e6)).mean() > 0.9
    assert len(np.unique(np.c_[written.colors, labels], axis=0)) == len(np.unique(written.colors, axis=0)) == 2
    assert trimesh.load(box).area == 6
    served = serving._load_pyfunc(str(probed.model)).predict([np.r_[scan, [[np.nan] * 3]]], {"category": "Table"})
    assert np.array_equal(served[0], [*labels, -1])

    over_the_input = "predict", probed.model, inputs / "scan.ply", "--category", "Mug", "--out", inputs
    assert "not an earlier prediction" in invoke(*over_the_input, code=2).stderr
    whole = result_of("predict", probed.model, source, "--out", tmp_path / "out")["predictions"]
    assert (whole[0]["category"], whole[0]["file"]) == ("Mug", str(tmp_path / "out/03797390/s0.txt"))


def test_cross_validation_is_scikit_learns_and_the_model_has_all_labels(hdf5_set, tmp_path):
    config = TINY | {"data.source": hdf5_set, "data.limit": None, "precision": "float64", "data.points": 6}
    probed = graphter.probe("random", config, tmp_path / "probe")
    model = graphter.load_model(probed.model)
    clouds, labels, *_ = Dataset(model.config.data).load(LABELLED)
    features, every = model.encoder.embed(clouds), np.arange(40)
    reference = make_pipeline(StandardScaler(), LogisticRegression(alpha=1 / 0.03, tol=1e-8))
    folds = PredefinedSplit(assign_folds(labels.numpy(), 5, every, every))
    accuracy = (cross_val_predict(reference, features, labels, cv=folds) == labels.numpy()).mean()
    assert probed.metrics["val/accuracy"] == pytest.approx(accuracy) and 0.4 < accuracy < 1
    np.testing.assert_allclose(
        (model(clouds) * model.temperature).softmax(1),
        reference.fit(features, labels).predict_proba(features),
        atol=0.01,
    )
    assert graphter.probe("random", config | {"probe.folds": 1}, tmp_path / "plain").folds == 1


def test_a_finetuned_encoder_is_never_scored_on_the_labels_that_it_learnt(hdf5_set, tmp_path):
    config = TINY | {"data.source": hdf5_set}
    tuned = graphter.probe("random", config | {"probe.kind": "finetune"}, tmp_path / "tuned").model
    further = graphter.pretrain(config | {"pretrain.init": tuned}, tmp_path / "further").encoder
    for number, encoder in enumerate([tuned, further]):
        assert graphter.probe(encoder, {"probe.kind": "linear"}, tmp_path / str(number)).folds == 1
    with pytest.raises(InputError, match="whose labels it has learnt"):
        graphter.probe(further, {"probe.folds": 3}, tmp_path / "refused")


def test_starting_from_an_encoder(trained, tmp_path):
    start = shutil.copy(trained[0] / "run/encoder.pt", tmp_path)
    config = {key: value for key, value in TINY.items() if not key.startswith("model.")} | {"pretrain.lr": 1e-9}
    encoder = graphter.load_encoder(graphter.pretrain(config | {"pretrain.init": start}, tmp_path / "run").encoder)
    assert encoder.config.model == graphter.load_encoder(start).config.model
    torch.testing.assert_close(list(encoder.parameters()), list(graphter.load_encoder(start).parameters()))
    graphter.pretrain(config | {"pretrain.init": trained[0] / "run"}, tmp_path / "run")  # it may move
    for changes, message in [
        ({"pretrain.init": tmp_path / "run"}, "the initial encoder is not the same"),
        ({"pretrain.init": start, "model.width": 1}, "model.width=0.0625"),
    ]:
        with pytest.raises(InputError, match=message):
            graphter.pretrain(config | changes, tmp_path / "run")


def test_augmentation_teaches_poses_that_the_labelled_shapes_lack(trained, tmp_path):
    random = np.random.default_rng(0)
    for kind in CLASSES:
        (tmp_path / "turned" / kind).mkdir(parents=True)
        for number in range(15):
            turn = trimesh.transformations.random_rotation_matrix(random.uniform(size=3))
            mesh(kind, random).apply_transform(turn).export(tmp_path / "turned" / kind / f"{number}.ply")
    scores = {}
    for augment in ("none", "rotate"):
        config = SMALL | {"data.source": trained[0] / "meshes", "data.augment": augment, "model.width": 0.125}
        model = graphter.probe("random", config, tmp_path / augment).model
        scores[augment] = result_of("evaluate", model, tmp_path / "turned")["metrics"]["test/accuracy"]
    assert scores["rotate"] > scores["none"] + 0.1


def test_augmented_pretraining_differs_and_repeats(tmp_path):
    losses = [
        graphter.pretrain(TINY | {"data.augment": augment}, tmp_path / name).loss
        for name, augment in [("plain", "none"), ("first", "upright"), ("second", "upright")]
    ]
    assert losses[0] != losses[1]
    assert_same_weights(tmp_path / "first/state.pt", tmp_path / "second/state.pt", 0)


def test_shapes_that_are_labelled_after_pretraining(tmp_path, caplog):
    files = write_meshes(tmp_path / "shapes", "{kind}_{number}.{suffix}")
    encoder = graphter.pretrain(TINY | {"data.source": tmp_path / "shapes"}, tmp_path / "run").encoder
    (table := tmp_path / "t.csv").write_text("".join(f"{path.name},{kind}\n" for path, kind in files.items()))
    tuned = graphter.probe(encoder, {"data.labels": table, "probe.kind": "finetune"}, tmp_path / "tuned").model
    assert "pretrained on 3 val and 6 test shapes" in caplog.text
    table.write_text("".join(f"{path.name},{kind},{'test' * (path.stem[-1] < '5')}\n" for path, kind in files.items()))
    with pytest.raises(InputError, match=r"was finetuned, and has learnt from .*15 test shapes"):
        graphter.probe(tuned, {"probe.kind": "linear"}, tmp_path / "refused")
