import h5py
import numpy as np
import pytest
import torch

from graphter import InputError
from graphter.clouds.preprocessing import Preprocessing
from graphter.config.sections import DataConfig
from graphter.config.tree import load_config
from graphter.data.dataset import Dataset
from graphter.data.opening import needs_treatment, open_source, stored_set
from graphter.data.splits import hold_out, stratified


def dataset(folder, **settings):
    return Dataset(DataConfig(source=str(folder), **{"points": 32, **settings}))


def as_stored(folder, **settings):
    return dataset(folder, treatment=1, **settings)


def serials(split):
    return (split.points[:, 0, 0] * 1024).long().tolist()


def test_splits_are_disjoint_and_keep_their_labels(hdf5_set):
    data = as_stored(hdf5_set, points=20, val_fraction=0.2)
    train, val, test = map(data.load, ["train", "val", "test"])
    assert data.sizes == {"train": 31, "val": 9, "test": 12}
    assert sorted(serials(train) + serials(val)) == list(range(40))
    assert train.labels.tolist() == [(n if n < 25 else n - 25) % 3 for n in serials(train)]
    with h5py.File(hdf5_set / "ply_data_test0.h5") as file:
        assert np.array_equal(test.points, file["data"][:, :20])


def test_a_limit_never_moves_a_shape_to_another_split(hdf5_set):
    whole, limited = as_stored(hdf5_set, val_fraction=0.3), as_stored(hdf5_set, val_fraction=0.3, limit=6)
    for split in ("train", "val", "test"):
        assert set(serials(limited.load(split))) < set(serials(whole.load(split)))
        assert limited.labels(split).bincount().tolist() == [2, 2, 2]


@pytest.mark.parametrize("seed", range(20))
def test_stratification(seed):
    random = np.random.default_rng(seed)
    labels = random.geometric(0.3, random.integers(1, 300))
    sizes, fraction = np.bincount(labels), random.uniform(0.05, 0.95)
    kept, held = hold_out(labels, fraction)
    assert sorted([*kept, *held]) == list(range(len(labels)))
    assert set(labels[kept]) == set(labels)
    assert np.abs(np.bincount(labels[held], minlength=len(sizes)) - fraction * sizes).max() <= 1
    assert set(hold_out(labels, fraction / 2)[1]) <= set(held)
    limit = int(random.integers(1, 300))
    chosen = stratified(labels, limit)
    assert len(set(chosen)) == min(limit, len(labels))
    assert len(set(labels[chosen])) == min(limit, len(set(labels)))


def test_the_split_is_the_one_that_stored_runs_rely_on():
    assert hold_out(np.arange(20) % 2, 0.2)[1].tolist() == [1, 8, 16, 17]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n\n" + text.replace("\n", "  \n\n"),
        lambda text: "My shapes, 2024\n# exported\n" + text,
        lambda text: "name\n" + text,
        lambda text: "".join(f'"{line}";;\n' for line in text.split()),
        lambda text: text.replace("/", "\\").replace("ply_data", "PLY_DATA").rstrip(),
    ],
)
def test_lists_as_people_save_them(hdf5_set, rewrite):
    clean = dataset(hdf5_set)
    expected = clean.classes, clean.fingerprint, serials(clean.load("train"))
    for path in hdf5_set.glob("*.txt"):
        path.write_text(rewrite(path.read_text()))
    data = dataset(hdf5_set)
    assert (data.classes, data.fingerprint, serials(data.load("train"))) == expected


def test_the_text_files_are_optional(hdf5_set):
    expected = dataset(hdf5_set).load("train").points
    for path in list(hdf5_set.iterdir()):
        path.unlink() if path.suffix == ".txt" else path.rename(path.with_name(path.name.upper()))
    (hdf5_set / "._ply_data_train0.h5").write_text("left by macOS")
    assert dataset(hdf5_set).classes == ["0", "1", "2"] and torch.equal(
        dataset(hdf5_set).load("train").points, expected
    )


def replace(path, key, change):
    with h5py.File(path, "r+") as file:
        value = change(file.pop(key)[:])
        if value is not None:
            file[key] = value


def test_the_fingerprint_ignores_the_test_split(hdf5_set):
    before = dataset(hdf5_set).fingerprint
    replace(hdf5_set / "ply_data_test0.h5", "label", np.zeros_like)
    assert dataset(hdf5_set).fingerprint == before
    replace(hdf5_set / "ply_data_train1.h5", "data", np.negative)
    assert dataset(hdf5_set).fingerprint != before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), "names ply_data_train1.h5, which is not in that folder"),
        (lambda file: file.write_bytes(file.read_bytes()[:3000]), "train1.h5 cannot be read as HDF5"),
        (lambda file: file.write_bytes(b""), "train1.h5 cannot be read as HDF5"),
        (lambda file: replace(file, "label", lambda _: None), "no numeric array `label`"),
        (lambda file: replace(file, "label", lambda old: old[1:]), "`label` has the shape"),
        (lambda file: replace(file, "label", lambda old: old - 1.0), "has the label -1"),
        (lambda file: replace(file, "label", lambda old: old + 3), "names 3 classes, but the labels need 6"),
        (lambda file: replace(file, "data", lambda old: old[..., :2]), r"must be \(shapes, points, 3\)"),
        (lambda file: replace(file, "data", lambda old: old * np.nan), "train1.h5, shape 0: all its points are NaN"),
    ],
)
def test_damaged_files_are_named(hdf5_set, damage, message):
    damage(hdf5_set / "ply_data_train1.h5")
    with pytest.raises(InputError, match=message):
        dataset(hdf5_set).load("train")


def test_wrong_sources(tmp_path):
    for source, message in [(tmp_path / "none", "does not exist"), (tmp_path, "no training files")]:
        with pytest.raises(InputError, match=message):
            dataset(source)
    with pytest.raises(InputError, match="with credentials") as error:
        load_config({"data.source": "s3://user:secret@bucket/shapes"})
    assert "secret" not in str(error.value)


def test_synthetic_shapes():
    source = open_source(DataConfig())
    points, parts = source.read("train", np.arange(200), 128)
    assert np.allclose(np.linalg.norm(points, axis=2).max(1), 1) and np.allclose(points.mean(1), 0, atol=1e-6)
    assert len(np.unique(parts)) == 25
    owners = {(part, label) for label, row in zip(source.labels["train"], parts, strict=False) for part in row}
    assert len(owners) == 25  # no part belongs to two classes
    assert np.array_equal(source.read("train", np.array([7]), 128).points[0], points[7])
    assert not np.allclose(source.read("val", np.array([7]), 128).points[0], points[7])


def test_the_real_modelnet40(reference):
    data = dataset(reference / "data" / "modelnet40")
    assert data.sizes["train"] + data.sizes["val"] == 9843 and data.sizes["test"] == 2468
    assert (len(data.classes), data.classes[0], data.classes[-1]) == (40, "airplane", "xbox")
    assert torch.equal(data.labels("val").unique(), torch.arange(40))
    with h5py.File(reference / "data/modelnet40/ply_data_test0.h5", locking=False) as file:
        assert data.source.standard == "ModelNet40" and np.array_equal(
            data.load("test").points[:9], file["data"][:9, :32]
        )


@pytest.mark.parametrize("change", ["none", "one shape fewer", "other names", "scan order", "world coordinates"])
def test_only_a_standard_set_is_used_as_stored(tmp_path, change):
    random = np.random.default_rng(0)
    for split, size in (("train", 3991), ("test", 908 - (change == "one shape fewer"))):
        half = random.normal(size=(size, 12, 3))
        clouds = np.concatenate([half, -half], 1) / np.linalg.norm(half, axis=2).max(1)[:, None, None]
        if change == "scan order":
            clouds = np.take_along_axis(clouds, clouds[..., :1].argsort(1), 1)
        with h5py.File(tmp_path / f"{split}0.h5", "w") as file:
            file["data"], file["label"] = clouds + 50 * (change == "world coordinates"), np.arange(size) % 10
    names = "bathtub bed chair desk dresser monitor night_stand sofa table " + (
        "loo" if change == "other names" else "toilet"
    )
    (tmp_path / "shape_names.txt").write_text(names.replace(" ", "\n"))
    stored = stored_set(tmp_path, 2)
    assert needs_treatment(stored, Preprocessing(24)) == (change != "none")
    assert stored.standard == ("ModelNet10" if change == "none" else None)


@pytest.mark.parametrize("channels_first", [False, True])
def test_an_own_set_gives_the_same_clouds_in_scan_order_and_world_coordinates(hdf5_set, channels_first):
    expected = dataset(hdf5_set, points=16).load("all").points
    for path in hdf5_set.glob("*.h5"):
        replace(
            path,
            "data",
            lambda old: np.take_along_axis(old, old[..., 2:].argsort(1), 1) * 8.0 + np.array([6e5, 5e6, 200]),
        )
        replace(path, "data", lambda old: old.swapaxes(1, 2) if channels_first else old)
    torch.testing.assert_close(dataset(hdf5_set, points=16).load("all").points, expected)
