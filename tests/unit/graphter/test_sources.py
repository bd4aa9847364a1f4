"""Folders, tables of labels and data files become the right splits, once."""

import json
import os
import re
import shutil
import signal
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import h5py
import joblib
import numpy as np
import pytest
import torch
import trimesh

import graphter
from graphter import InputError, Reporter
from graphter.data import dataset as dataset_module
from graphter.data import preparation
from graphter.data.dataset import Dataset
from graphter.data.sources import named
from graphter.data.streaming import StreamedClouds
from tests.support.helpers import TINY, assert_same_weights, finish, free_port, start, wait_until
from tests.support.shapes import CLASSES, mesh, write_meshes, write_shapenet_text
from tests.support.sweeps import assert_gone, family
from tests.unit.graphter.test_cli import invoke
from tests.unit.graphter.test_reading import Trap

FLAT = "{kind}_{number}.{suffix}"


class Counting(Reporter):
    def __init__(self, stop_at=None):
        self.read, self._stop_at = 0, stop_at

    def progress(self, stage, done, total):
        self.read = done
        if done == self._stop_at:
            raise KeyboardInterrupt


def dataset(source, reporter=None, **settings):
    return Dataset(graphter.load_config({"data": {"source": source, "points": 32, **settings}}).data, reporter)


def members(source):
    return {
        (name.rpartition("/")[2], source.classes[label], split)
        for split, labels in source.labels.items()
        for name, label in zip(source.names(split), labels, strict=True)
    }


def info(*words):
    return json.loads(invoke("data", "info", *words, "data.points=32", "--json").stdout)


@pytest.mark.parametrize("layout", ["{kind}/{split}/", "{split}/{kind}/", "unpacked/{split}ing/{kind}/deeper/"])
def test_folders_that_state_their_splits(tmp_path, layout):
    files = write_meshes(tmp_path, layout + FLAT, each=5)
    for junk in (".DS_Store", "__MACOSX/ball/._a.off", "README.txt", "README.md", "list of files.txt", "Thumbs.db"):
        for folder in (tmp_path, next(iter(files)).parent)[: 1 if junk.startswith("list") else 2]:
            (folder / junk).parent.mkdir(parents=True, exist_ok=True)
            (folder / junk).write_text("My shapes, 1 2 3\n" if "READ" in junk else "some words")
    expected = {(path.name, kind, "test" if "_4" in path.name else "train") for path, kind in files.items()}
    assert members(dataset(tmp_path).source) == expected


def test_class_folders_are_split_by_their_shapes_alone(tmp_path):
    write_meshes(tmp_path / "a")
    write_meshes(tmp_path / "b", "{kind}/other {number}.{suffix}")
    first, second = dataset(tmp_path / "a"), dataset(tmp_path / "b")
    assert first.sizes == {"train": 21, "val": 3, "test": 6} and first.labels("test").tolist() == [0, 0, 1, 1, 2, 2]
    assert first.fingerprint == second.fingerprint and torch.equal(first.load("val").points, second.load("val").points)
    (tmp_path / "a/plate").rename(tmp_path / "a/train")  # the vehicle
    assert dataset(tmp_path / "a").classes == ["ball", "cone", "train"]


def test_unclear_folders(tmp_path):
    files = write_meshes(tmp_path, "{split}/{kind}/" + FLAT, each=5)
    shutil.copy(next(iter(files)), tmp_path / "train/stray.off")
    (tmp_path / "train/ball/scan.fbx").write_text("packed")
    with pytest.raises(InputError, match=r"(?s)stray.off: it is in no class's folder.*scan.fbx: its format"):
        dataset(tmp_path)
    shutil.copytree(tmp_path / "test", tmp_path / "extra")
    with pytest.raises(InputError, match="a folder named extra beside those of its splits"):
        dataset(tmp_path)


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flat")
    files = write_meshes(folder, FLAT, each=5)
    return folder, [(path.name, kind, "test" if "_4" in path.name else "train") for path, kind in files.items()]


@pytest.mark.parametrize(
    ("before", "row"),
    [
        ("file,label,split\n", "{0},{1},{2}\n"),
        ("", "{0},{1},{2}\n"),
        ("Each file and its class\n", "{0},{1},{2}\n"),
        ("file,by,label,used for\n", "{0},me,{1},{2}\n"),
        ("\ufeffFile Name;Class;Set;\r\n", "{0};{1};{2};\r\n"),
        ("My labels,,\n,,\n# checked\nFILE,LABEL,SPLIT\n", '"{0}", "{1}" ,{2}\n\n'),
        ("sep=;\nnotes;split;label;path\n", "a, b;{2};{1};C:\\shapes\\{0}\n"),
        ("Datei\tKlasse\tTeil\n", "./{upper}\t{1}\t{title}\n"),
        (",id,category,split\n", "7,{stem},{1},{2}\n7,{0},{1},{2}\n"),
    ],
)
def test_labels_as_spreadsheets_save_them(flat, tmp_path, before, row):
    folder, rows = flat
    lines = [row.format(*each, upper=each[0].upper(), stem=each[0][:-4], title=each[2].title()) for each in rows]
    (tmp_path / "t.csv").write_bytes((before + "".join(lines[::-1]).replace("cone,", "Cone,", 1)).encode())
    assert members(dataset(folder, labels=tmp_path / "t.csv").source) == set(rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text + "gone.ply,ball\nlost.ply,cone\n", "(?s)line 17: gone.ply is not among.*line 18: lost.ply"),
        (lambda text: text.replace("cone_1.ply,cone,train\n", ""), "cone_1.ply: it has no label in t.csv"),
        (lambda text: text.replace("cone_1.ply,cone", "cone_1.ply,"), "cone_1.ply: it has no label in t.csv"),
        (lambda text: text + "ball_0.off,cone,train\n", "lines 2 and 17 disagree about ball_0.off"),
        (lambda text: text.replace("test", "later"), "line 6: later is not a split"),
        (lambda text: text.replace(",cone,", ",cone, large,"), "line 7 has more cells than the header"),
        (lambda text: re.sub(",.*,", ",", text), "no labels in its second column"),
        (lambda text: "a,b\nc,d\n", "no row of .* names a shape's file"),
        (lambda text: text.replace("cone,", "c\udc81ne,"), "is not text in UTF-8, UTF-16 or Windows-1252"),
    ],
)
def test_labels_that_do_not_match(flat, tmp_path, change, message):
    text = change("file,label,split\n" + "".join(",".join(row) + "\n" for row in flat[1]))
    (tmp_path / "t.csv").write_bytes(text.encode(errors="surrogateescape"))
    with pytest.raises(InputError, match=message):
        dataset(flat[0], labels=tmp_path / "t.csv")


def test_a_few_labels_in_a_folder_of_many_shapes(flat, tmp_path):
    folder = shutil.copytree(flat[0], tmp_path / "shapes")
    (folder / "mine.csv").write_text("".join(",".join(row) + "\n" for row in flat[1] if row[0][-5] in "014"))
    data = dataset(folder, labels=folder / "mine.csv", unlabelled=folder)
    assert data.sizes == {"train": 6, "val": 0, "test": 3} and len(data.pretraining_clouds) == 12
    assert dataset(flat[0]).sizes == {"train": 15} and not dataset(flat[0]).classes


def test_no_copy_of_a_held_out_shape_is_pretrained_on(tmp_path):
    files = write_meshes(tmp_path / "labelled", "{split}/{kind}/" + FLAT)
    write_meshes(tmp_path / "more", "test/" + FLAT, each=2, seed=1)
    for path in files:
        trimesh.load(path).apply_scale(3).apply_translation([1, 2, 3]).export(tmp_path / "more" / f"{path.stem}.stl")
    shutil.copy(tmp_path / "more/cone_4.stl", tmp_path / "labelled/train/cone/again.stl")
    data = dataset(tmp_path / "labelled", unlabelled=tmp_path / "more", val_fraction=0.01)
    assert data.sizes == {"train": 25, "val": 0, "test": 5} and len(data.pretraining_clouds) == 25 + 6
    assert len(dataset(tmp_path / "labelled", unlabelled=tmp_path / "more", val_fraction=0.5).pretraining_clouds) < 20
    found = info(tmp_path / "labelled")
    assert found["duplicates"] == [{"train": ["train/cone/again.stl"], "test": ["test/cone/cone_4.off"]}]
    assert found["class_counts"]["cone"] == {"train": 9, "test": 2} and found["point_counts"]["meshes"] == 31
    assert "again.stl (train) = test/cone/cone_4.off (test)" in invoke("data", "info", tmp_path / "labelled").stdout


def test_exported_clouds_of_an_hdf5_set_are_copies_too(tmp_path):
    invoke("data", "prepare", "synthetic", "data.points=40", "--out", tmp_path / "set.h5")
    with h5py.File(tmp_path / "set.h5") as file:
        np.savez(tmp_path / "more.npz", np.r_[file["test/points"][300:320][:, ::-1], file["test/points"][:3] ** 3] * 7)
    assert len(dataset(tmp_path / "set.h5", unlabelled=tmp_path / "more.npz", limit=10).pretraining_clouds) == 13


def test_arrays(tmp_path):
    clouds, labels = np.random.default_rng(0).normal(size=(20, 50, 4)) + 1e6, np.arange(20) % 2
    np.savez_compressed(tmp_path / "a.npz", points=clouds, labels=labels, classes=["b", "a"])
    np.savez(
        tmp_path / "b.npz",
        x_train=clouds[:15],
        y_train=labels[:15, None] + 9.0,
        x_test=clouds[15:],
        y_test=labels[15:] + 9,
    )
    np.savez(tmp_path / "c.npz", data=clouds, label=np.array(["p", "q"])[labels], split=["val"] * 4 + ["train"] * 16)
    found = [info(tmp_path / name) for name in ("a.npz", "b.npz", "c.npz")]
    assert [each["classes"] for each in found] == [["b", "a"], ["9", "10"], ["p", "q"]]
    assert [each["splits"] for each in found] == [
        {"train": 16, "test": 4},
        {"train": 15, "test": 5},
        {"train": 16, "val": 4},
    ]
    assert 0.5 < dataset(tmp_path / "a.npz").load("train").points.norm(dim=2).max() <= 1 + 1e-6
    for arrays, message in [
        ({"points": clouds, "labels": labels[1:]}, r"`labels` have the shape \(19,\), but it has 20"),
        ({"points": np.array([Trap(tmp_path / "sprung")])}, "could run code"),
        ({"features": clouds}, "no array `points`.*only: features"),
        (
            {"points": np.where(labels[:, None, None], np.nan, clouds)},
            "(?s)10 shapes .*shape 19: all its points are NaN",
        ),
    ]:
        np.savez(tmp_path / "bad.npz", **arrays)
        with pytest.raises(InputError, match=message):
            dataset(tmp_path / "bad.npz")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("chunks", [None, (1, 1000, 3)])
def test_an_hdf5_file_that_claims_billions_of_points(tmp_path, chunks):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", (9_000_000, 1000, 3), "f4", chunks=chunks)
    with pytest.raises(InputError, match="claims 9,000,000,000 points"):
        dataset(tmp_path / "a.h5")


def test_shapenet_as_text(tmp_path):
    data = dataset(write_shapenet_text(tmp_path / "unpacked/inner").parent)
    assert (data.classes, data.parts, data.up) == (["Mug", "Table"], [[36, 37], [47, 48]], "y")
    assert data.sizes == {"train": 8, "val": 2, "test": 2}
    points, _, parts, *_ = data.load("train")
    upper = (parts == 37) | (parts == 48)
    assert (points[..., 1].where(upper, 9).amin(1) > points[..., 1].where(~upper, -9).amax(1)).all()


def test_the_real_shapenet_text_sample(reference, tmp_path):
    source = reference / "data/shapenetpart-text-sample"
    assert invoke("data", "info", source, code=2).stderr.count("212e0563473156e255483301a044235.txt") == 3
    invoke("data", "prepare", source, "--skip-bad", "--out", tmp_path / "a.h5")
    found = info(tmp_path / "a.h5")
    assert (found["splits"], found["classes"]) == ({"train": 2, "test": 2}, ["Skateboard", "Table"])
    assert len(found["duplicates"]) == 2 and found["parts"] >= 4


def test_scanned_objects(tmp_path):
    (folder := tmp_path / "main_split").mkdir()
    (tmp_path / "split1").mkdir()
    for size, name in [(30, "training{}.h5"), (15, "test{}.h5")]:
        for more, variant in enumerate(["_objectdataset", "_objectdataset_augmentedrot_scale75"]):
            with h5py.File(folder / name.format(variant), "w") as file:
                file["data"] = np.random.default_rng(size).normal(5, 2, (size + more, 32, 3))
                file["label"] = np.arange(size + more) % 15
    with pytest.raises(InputError, match=r"several variants.*training_objectdataset_augmentedrot_scale75.h5"):
        dataset(tmp_path)
    data = dataset(folder / "training_objectdataset_augmentedrot_scale75.h5")
    assert (data.sizes["train"], data.sizes["test"], data.classes[4]) == (31, 16, "chair")
    torch.testing.assert_close(data.load("test").points.norm(dim=2).amax(1), torch.ones(16))


@pytest.mark.parametrize("kind", ["meshes", "parts", "hdf5"])
def test_a_prepared_file_is_its_source(tmp_path, hdf5_set, kind):
    source = {"meshes": tmp_path / "meshes", "parts": tmp_path / "parts", "hdf5": hdf5_set}[kind]
    write_meshes(tmp_path / "meshes"), write_shapenet_text(tmp_path / "parts")
    invoke(
        "data",
        "prepare",
        source,
        "data.points=32",
        "--out",
        source / "train.h5" if kind == "meshes" else tmp_path / "a.h5",
    )
    raw, prepared = (
        dataset(source, points=20),
        dataset(source / "train.h5" if kind == "meshes" else tmp_path / "a.h5", points=20),
    )
    assert (raw.fingerprint, raw.preprocessing, raw.up) == (prepared.fingerprint, prepared.preprocessing, prepared.up)
    assert members(raw.source) == members(prepared.source) and raw.parts == prepared.parts
    for split in raw.sizes:
        torch.testing.assert_close(raw.load(split), prepared.load(split), rtol=0, atol=0)
    assert "not replaced" in invoke("data", "prepare", source, "--out", hdf5_set / "ply_data_test0.h5", code=2).stderr


def test_all_bad_files_are_listed_and_finished_work_is_kept(tmp_path):
    files, folder = list(write_meshes(tmp_path / "in")), tmp_path / "in"
    with pytest.raises(KeyboardInterrupt):
        dataset(folder, Counting(stop_at=12))
    dataset(folder, counter := Counting())
    assert counter.read == 18
    files[0].write_text("")
    files[21].write_bytes(files[21].read_bytes()[:-20])
    words = "data", "prepare", folder, "data.points=32", "--out", tmp_path / "a.h5"
    message = invoke(*words, code=2).stderr
    assert f"{files[0]}: it is empty" in message and f"{files[21]}: it is truncated" in message
    assert sorted(tmp_path.iterdir()) == [folder]
    result = json.loads(invoke(*words, "--skip-bad", "--json").stdout)
    assert sum(result["splits"].values()) == 28 and (tmp_path / "a.skipped.txt").read_text().count(str(folder)) == 2
    files[0].unlink(), files[21].unlink()
    dataset(folder, counter := Counting())
    assert counter.read == 0
    invoke(*words)
    assert not (tmp_path / "a.skipped.txt").exists()


def test_the_cache_notices_files_and_settings(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(3))
    np.save(tmp_path / "b.npy", np.random.default_rng(0).normal(size=(99, 3)))
    before, stat = dataset(tmp_path), (tmp_path / "b.npy").stat()
    np.save(tmp_path / "b.npy", np.random.default_rng(1).normal(size=(99, 3)))
    os.utime(tmp_path / "b.npy", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = dataset(tmp_path, counter := Counting())
    assert counter.read == 1 and after.fingerprint != before.fingerprint
    clouds = [each.load("train").points[1] for each in (before, after, dataset(tmp_path, resample="farthest"))]
    assert not torch.equal(clouds[0], clouds[1]) and not torch.equal(clouds[1], clouds[2])


@pytest.mark.slow
def test_several_processes_prepare_the_same(tmp_path, monkeypatch):
    write_meshes(tmp_path / "a"), write_meshes(tmp_path / "b")
    alone = dataset(tmp_path / "a").load("train")
    monkeypatch.setattr(preparation, "_WORTH_PROCESSES", 0)
    torch.testing.assert_close(dataset(tmp_path / "b").load("train"), alone, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.skipif(joblib.cpu_count() < 2, reason="one core prepares without workers")
@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_stopped_preparation_leaves_no_process_and_no_file(tmp_path, number, code):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/0.npy", np.random.default_rng(0).normal(size=(9000, 3)))
    for copy in range(1, 1000):
        (tmp_path / f"in/{copy}.npy").hardlink_to(tmp_path / "in/0.npy")
    process = start(
        "graphter", "data", "prepare", tmp_path / "in", "data.resample=farthest", "--out", tmp_path / "a.h5"
    )
    wait_until(lambda: any(each.cpu_times().user > 1.5 for each in family(process)[1:]), process)
    processes = family(process)
    process.send_signal(number)
    message = finish(process, code)[1]
    assert_gone(processes)
    assert [path.name for path in tmp_path.iterdir()] == ["in"] and (code < 0 or len(message.splitlines()) == 1)


@pytest.mark.parametrize("kind", ["linear", "head"])
def test_streamed_data_trains_to_the_same_weights(tmp_path, monkeypatch, hdf5_set, kind):
    write_meshes(tmp_path / "meshes")
    np.savez(tmp_path / "more.npz", np.random.default_rng(0).normal(size=(5, 30, 3)))
    sources = {"data.source": tmp_path / "meshes", "data.unlabelled": tmp_path / "more.npz"}
    config = TINY | {"probe.kind": kind} | (sources if kind == "linear" else {"data.source": hdf5_set})
    results = []
    for name in ("kept", "streamed"):
        trained = graphter.pretrain(config, tmp_path / name)
        results.append(graphter.probe(trained.encoder, {}, tmp_path / f"{name}-probe", test=True).metrics)
        monkeypatch.setattr(dataset_module, "spare_bytes", lambda device: 0)
    assert isinstance(dataset(hdf5_set).load("train").points, StreamedClouds) and results[0] == results[1]
    assert_same_weights(tmp_path / "kept/state.pt", tmp_path / "streamed/state.pt", 0)


@pytest.fixture
def mirrors(tmp_path, monkeypatch):
    """A port that refuses, then two folders of a local server."""
    for name in ("first", "second"):
        (tmp_path / "served" / name).mkdir(parents=True)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served"))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("GRAPHTER_MIRRORS", f"http://127.0.0.1:{free_port()} {address}/first {address}/second/")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield tmp_path / "served"
    server.shutdown()
    server.server_close()


def pack(folder, archive):
    with zipfile.ZipFile(archive, "w") as packed:
        for path in folder.rglob("*"):
            packed.write(path, path.relative_to(folder.parent))


def test_a_set_is_downloaded_once_from_the_mirror_that_has_it(mirrors, hdf5_set, caplog):
    (mirrors / "first/modelnet40_ply_hdf5_2048.zip").write_text("<html>Please log in</html>")
    pack(hdf5_set, mirrors / "second/modelnet40_ply_hdf5_2048.zip")
    assert dataset("ModelNet40").fingerprint == dataset(hdf5_set).fingerprint and "non-commercial" in caplog.text
    shutil.rmtree(mirrors)
    assert dataset("modelnet40").config.source == "modelnet40"


def test_modelnet40_from_its_own_mirror_must_have_the_checksum(mirrors, hdf5_set, monkeypatch):
    pack(hdf5_set, mirrors / "second/modelnet40_ply_hdf5_2048.zip")
    own = named._ARCHIVES["modelnet40"]._replace(mirrors=(os.environ["GRAPHTER_MIRRORS"].split()[-1].rstrip("/"),))
    monkeypatch.setitem(named._ARCHIVES, "modelnet40", own)
    monkeypatch.delenv("GRAPHTER_MIRRORS")
    assert "another checksum" in invoke("data", "info", "modelnet40", code=2).stderr


def test_without_a_good_mirror_the_error_says_where_to_put_a_copy(mirrors, tmp_path):
    name = named._ARCHIVES["shapenetpart"].file
    pack(write_shapenet_text(tmp_path / "parts"), mirrors / "first" / name)
    message = invoke("data", "info", "shapenetpart", code=2).stderr
    assert all(cause in message for cause in ("could not be reached", "another checksum", "answered 404"))
    assert f"at {tmp_path}/cache/graphter/downloads/{name}," in message
    shutil.copy(mirrors / "first" / name, tmp_path / "cache/graphter/downloads")
    assert info("shapenetpart")["classes"] == ["Mug", "Table"]


def test_a_folder_here_goes_before_the_download(hdf5_set, monkeypatch, mirrors):
    monkeypatch.chdir(hdf5_set.parent)
    hdf5_set.rename("modelnet40")
    assert dataset("modelnet40").classes == ["long", "wide", "tall"]


def test_names_and_classes_of_any_kind(tmp_path):
    random = np.random.default_rng(0)
    for kind, name in zip(CLASSES, ["=SUM(A1)", "e\u0301te\u0301", os.fsdecode(b"\xff")], strict=True):
        (tmp_path / "in" / name).mkdir(parents=True)
        (tmp_path / "in" / name / "it's.off").write_text(mesh(kind, random).export(file_type="off"))
    invoke("data", "prepare", tmp_path / "in", "--out", tmp_path / "a.h5")
    assert info(tmp_path / "a.h5")["classes"] == ["=SUM(A1)", "\\xff", "été"]
