import h5py
import numpy as np
import pytest
import torch

from graphter import InputError
from graphter.config import DataConfig, load_config
from graphter.data.dataset import Dataset
from graphter.data.sources import open_source
from graphter.data.splits import hold_out, stratified


def dataset(folder, **settings):
    return Dataset(DataConfig(source=str(folder), **{"points": 32, **settings}))


def serials(split):
    return (split.points[:, 0, 0] * 1024).long().tolist()


def test_splits_are_disjoint_and_keep_their_labels(hdf5_set):
    data = dataset(hdf5_set, points=20, val_fraction=0.2)
    train, val, test = map(data.load, ["train", "val", "test"])
    assert data.sizes == {"train": 31, "val": 9, "test": 12}
    assert sorted(serials(train) + serials(val)) == list(range(40))
    assert train.labels.tolist() == [(n if n < 25 else n - 25) % 3 for n in serials(train)]
    with h5py.File(hdf5_set / "ply_data_test0.h5") as file:
        assert np.array_equal(test.points, file["data"][:, :20])


def test_a_limit_never_moves_a_shape_to_another_split(hdf5_set):
    whole, limited = dataset(hdf5_set, val_fraction=0.3), dataset(hdf5_set, val_fraction=0.3, limit=6)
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
    expected = dataset(hdf5_set).fingerprint
    for path in list(hdf5_set.iterdir()):
        path.unlink() if path.suffix == ".txt" else path.rename(path.with_name(path.name.upper()))
    (hdf5_set / "._ply_data_train0.h5").write_text("left by macOS")
    assert (dataset(hdf5_set).classes, dataset(hdf5_set).fingerprint) == (["0", "1", "2"], expected)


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
        (lambda file: replace(file, "data", lambda old: old * np.nan), "train1.h5: shape . has NaN"),
        (lambda file: replace(file, "data", lambda old: old[:, :9]), "Set data.points to 9 or fewer"),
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
