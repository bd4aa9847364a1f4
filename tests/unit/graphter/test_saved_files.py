"""Files and folders as real tools save them. tests/saved has one of each kind, and the rest are other spellings."""

import json
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas
import pye57
import pytest
import trimesh

from graphter import InputError, read_cloud
from graphter.clouds.reading import read_geometry
from graphter.io.text import user_text
from tests.unit.graphter.test_cli import invoke
from tests.unit.graphter.test_sources import dataset, info, members

SAVED = Path(__file__).parents[2] / "saved"
FILES, SETS = (json.loads((SAVED / name / "expected.json").read_text()) for name in ("files", "sets"))
POINTS = np.random.default_rng(0).normal([20, -3, 1], [4, 5, 0.5], (420, 3)).astype(np.float32)
BOX = trimesh.creation.box((1, 2, 3))


@pytest.mark.parametrize("name", FILES)
def test_a_file(name):
    expected, cloud = FILES[name], read_cloud(SAVED / "files" / name)
    np.testing.assert_allclose([cloud.min(0), cloud.max(0)], [expected["min"], expected["max"]], atol=1e-3)
    if expected["kind"] == "cloud":
        assert len(cloud) == expected["count"]
    else:
        assert read_geometry(SAVED / "files" / name).areas().sum() == pytest.approx(56 if "two" in name else 28)


@pytest.mark.parametrize("name", [name for name in FILES if name[-3:] not in ("csv", "asc", "yzn", "bin", "stl")])
def test_a_cut_file_is_refused(name, tmp_path):
    content = (SAVED / "files" / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(0.8 * len(content))])
    with pytest.raises(InputError, match=f"{name}: .*(truncated|damaged)"):
        read_cloud(tmp_path / name)


@pytest.mark.parametrize("name", SETS)
def test_a_set(name, monkeypatch):
    monkeypatch.chdir(SAVED / "sets")
    expected = SETS[name]
    found = info(expected.get("source", name), *expected["settings"])
    assert (sum(found["splits"].values()), found["classes"]) == (expected["shapes"], expected["classes"])
    assert found["splits"]["test"] == expected.get("test", 4 if name == "train_and_other" else 2)
    assert found["point_counts"]["min"] >= expected.get("points", 30)
    assert len(found["passed_over"]) == (24 if name == "pointcept" else 0)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("seed", range(4))
def test_binary_ply_with_faces_of_any_sizes_and_further_properties(tmp_path, seed, order):
    random = np.random.default_rng(seed)
    sizes = random.choice([3, 4, 6], 50, p=[0.8, 0.1, 0.1] if seed % 2 else None)
    rings = [
        np.c_[np.cos(turns), np.sin(turns), np.full(size, at)] + 5e6
        for at, size in enumerate(sizes)
        for turns in [2 * np.pi * np.arange(size) / size]
    ]
    header = (
        f"ply\nformat binary_{'big' if order == '>' else 'little'}_endian 1.0\nelement vertex {sizes.sum()}\n"
        "property float64 x\nproperty double y\nproperty double z\nelement face 50\nproperty uchar flags\n"
        "property list uint8 int32 vertex_index\nproperty list uchar float texcoord\nend_header\n"
    )
    faces = (
        struct.pack(f"{order}BB{size}iB{2 * size}f", 1, size, *range(end - size, end), 2 * size, *[0.5] * 2 * size)
        for size, end in zip(sizes, sizes.cumsum(), strict=True)
    )
    (tmp_path / "a.ply").write_bytes(
        header.encode() + np.concatenate(rings).astype(f"{order}f8").tobytes() + b"".join(faces) + b"\r\n"
    )
    assert read_geometry(tmp_path / "a.ply").areas().sum() == pytest.approx(
        (sizes / 2 * np.sin(2 * np.pi / sizes)).sum()
    )


def test_text_ply_with_strips_and_an_empty_element(tmp_path):
    (tmp_path / "a.ply").write_text(
        "ply\nformat ascii 1.0\nelement vertex 5\nproperty int X\nproperty int Y\nproperty int Z\nelement face 0\n"
        "element tristrips 1\nproperty list int int vertex_indices\nend_header\n"
        "0 0 0\n1 0 0\n0 1 0\n1 1 0\n0 0 4\n9 0 1 2 3 3 -1 0 1 4\n"
    )
    assert read_geometry(tmp_path / "a.ply").areas().tolist() == [0.5, 0.5, 2]


@pytest.mark.parametrize("breaks", [" ", "\n", "in fives"])
def test_off_with_any_line_breaks(tmp_path, breaks):
    words = BOX.export(file_type="off").split()
    text = "".join(word + (" \n"[at % 5 == 4] if breaks == "in fives" else breaks) for at, word in enumerate(words))
    (tmp_path / "a.off").write_text(text)
    assert read_geometry(tmp_path / "a.off").areas().sum() == 22


@pytest.mark.parametrize(
    ("count", "ending"), [(0, b""), (5, b"\n"), (12, bytes(120)), (12, b"endsolid " * 9), (3, bytes(50))]
)
def test_an_stl_file_has_the_triangles_that_it_holds(tmp_path, count, ending):
    content = BOX.export(file_type="stl")
    (tmp_path / "a.stl").write_bytes(content[:80] + struct.pack("<I", count) + content[84:] + ending)
    assert read_geometry(tmp_path / "a.stl").areas().sum() == 22 and len(read_cloud(tmp_path / "a.stl")) == 36


def test_zeros_are_no_returns_only_in_a_cloud_and_only_if_repeated(tmp_path):
    corner = BOX.copy().apply_translation(-BOX.bounds[0])
    corner.export(tmp_path / "a.stl")
    np.save(tmp_path / "once.npy", corner.vertices)
    np.save(tmp_path / "padded.npy", np.r_[POINTS, np.zeros((80, 3))])
    assert [len(read_cloud(tmp_path / name)) for name in ("a.stl", "once.npy", "padded.npy")] == [36, 8, 420]


@pytest.mark.parametrize("channels", [3, 4, 9])
def test_a_point_in_each_column(tmp_path, channels):
    values = np.c_[POINTS, POINTS, POINTS].T[:channels].astype(float)
    np.save(tmp_path / "a.npy", values)
    np.save(tmp_path / "b.npy", values[None])
    np.savetxt(tmp_path / "c.txt", values)
    pandas.DataFrame(values).to_csv(tmp_path / "d.csv")
    pandas.DataFrame(values).to_csv(tmp_path / "e.csv", index=False)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_cloud(path), POINTS, path.name)


def test_scans_are_joined_in_their_poses_without_lost_beams(tmp_path):
    turn, rows = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]), np.r_[POINTS[:8], np.zeros((2, 3))].astype(float)
    text = ""
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        for shift in (100, 200):
            fields = {f"cartesian{axis}": column.copy() for axis, column in zip("XYZ", rows.T, strict=True)}
            file.write_scan_raw(fields, rotation=np.array([1, 0, 0, 1]) / 2**0.5, translation=np.array([shift, 0.0, 0]))
            text += f"5\n2\n{shift} 0 0\n0 1 0\n-1 0 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n{shift} 0 0 1\n"
            text += "".join(f"{x} {y} {z} 0.5 9 9 9\n" for x, y, z in rows)
    (tmp_path / "a.ptx").write_text(text)
    expected = np.concatenate([POINTS[:8] @ turn.T + [shift, 0, 0] for shift in (100, 200)])
    for name in ("a.e57", "a.ptx"):
        np.testing.assert_allclose(read_cloud(tmp_path / name), expected, atol=1e-4)


@pytest.mark.parametrize("reflectance", ["share", "byte", "zero"])
def test_kitti(tmp_path, reflectance):
    values = np.random.default_rng(0).uniform(size=420)
    np.c_[POINTS, {"share": values, "byte": (255 * values).round(), "zero": 0 * values}[reflectance]].astype(
        "f4"
    ).tofile(tmp_path / "a.bin")
    np.testing.assert_array_equal(read_cloud(tmp_path / "a.bin"), POINTS)


@pytest.mark.parametrize("place", ["around the scanner", "in the unit cube", "all positive"])
@pytest.mark.parametrize(("further", "kind"), [(0, "f4"), (2, "f4"), (3, "f4"), (4, "f4"), (0, "f8"), (1, "f8")])
def test_other_layouts_of_a_bin_file_are_refused(tmp_path, further, kind, place):
    random = np.random.default_rng(0)
    points = {
        "around the scanner": POINTS,
        "in the unit cube": random.uniform(size=(420, 3)),
        "all positive": POINTS + 50,
    }[place]
    np.c_[points, random.uniform(size=(420, further))].astype(kind).tofile(tmp_path / "a.bin")
    with pytest.raises(InputError, match="layout is ambiguous"):
        read_cloud(tmp_path / "a.bin")


def test_a_gltf_buffer_is_no_shape_and_a_change_of_it_is_noticed(tmp_path):
    def write(shape):
        files = trimesh.Scene(shape).export(file_type="gltf", merge_buffers=True)
        for name, content in files.items():
            if not name.endswith(".gltf") or not (tmp_path / name).exists():
                (tmp_path / name).write_bytes(content)
        return dataset(tmp_path)

    before = write(BOX)
    assert before.sizes == {"train": 1} and not before.passed_over()
    assert write(trimesh.creation.box((1, 2, 9))).fingerprint != before.fingerprint
    with pytest.raises(InputError, match="the buffer of a glTF file"):
        read_cloud(next(tmp_path.glob("*.bin")))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["è", "crème", "Ø 5 µm", "Größe", "façade", "ÉÉ", "naïve œuvre €", "año"])
def test_text_keeps_its_accents(tmp_path, word, encoding):
    (tmp_path / "t.csv").write_text(text := f"a.ply,{word}\nb.ply,x\n", encoding)
    assert user_text(tmp_path / "t.csv") == text


def write_clouds(folder, name, splits=("train", "train", "test"), beside=()):
    """Three shapes of each of two classes. Returns each one's name without its ending, its class and its split."""
    random, written = np.random.default_rng(0), set()
    for kind in ("car", "van"):
        for number, split in enumerate(splits):
            path = folder / name.format(kind=kind, split=split, shape=f"{kind}_{number}")
            path.parent.mkdir(parents=True, exist_ok=True)
            for ending in ["", *beside]:
                np.save(
                    path.with_name(ending.format(shape=f"{kind}_{number}") or path.name), random.normal(size=(40, 3))
                )
            written.add((f"{kind}_{number}", kind, "test" if number == 2 else "train"))
    return written


def found_in(source, **settings):
    return {(name.partition(".")[0], *rest) for name, *rest in members(dataset(source, **settings).source)}


@pytest.mark.parametrize("layout", ["{split}/{kind}/{shape}.npy", "{kind}/{split}/{shape}.npy"])
@pytest.mark.parametrize("names", [("train", "eval"), ("Training Set", "holdout"), ("train_data", "testset")])
def test_other_names_of_splits(tmp_path, layout, names):
    assert write_clouds(tmp_path, layout, (names[0], *names)) == found_in(tmp_path)


@pytest.mark.parametrize("layout", ["{split}/{kind}/{shape}.npy", "{kind}/{split}/{shape}.npy"])
def test_a_split_of_an_unknown_name_is_not_taken_for_a_class(tmp_path, layout):
    write_clouds(tmp_path, layout, ("train", "train", "unseen"))
    with pytest.raises(InputError, match="a folder named unseen beside those of its splits"):
        dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "beside"),
    [
        ("{split}/{kind}/{shape}/coord.npy", ["normal.npy", "segment20.npy", "anything.npy"]),
        ("{split}/{kind}/{shape}/points.npy", ["colors.npy"]),
        ("{split}/{kind}/{shape}.npy", ["{shape}_normals.npy"]),
    ],
)
def test_arrays_of_attributes_are_no_shapes(tmp_path, name, beside):
    assert write_clouds(tmp_path, name, beside=beside) == found_in(tmp_path)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("{split}.txt", "{shape}\n"),
        ("splits/{split}_list.txt", "{kind}/{shape}.npy 3\r\n"),
        ("ImageSets/{split}.csv", '"{shape}",{kind}\n'),
        ("shuffled_{split}_file_list.json", '"shape_data/{kind}/{shape}",'),
        ("only_{split}.lst", "{shape}\n"),
    ],
)
def test_split_lists(tmp_path, name, line):
    written = write_clouds(tmp_path / "unpacked", "{kind}/{shape}.npy")
    for split in ("test",) if "only" in name else ("train", "test"):
        text = "".join(line.format(shape=shape, kind=kind) for shape, kind, own in written if own == split)
        (path := tmp_path / "unpacked" / name.format(split=split)).parent.mkdir(exist_ok=True)
        path.write_text(f"[{text[:-1]}]" if name.endswith("json") else f"My {split} shapes\n{text}")
    assert found_in(tmp_path) == written and not dataset(tmp_path).passed_over()


def test_lists_that_leave_shapes_out_name_missing_ones_or_compete(tmp_path):
    write_clouds(tmp_path, "{kind}/{shape}.npy")
    lists = {"all_train": "car_0 van_0 car_1", "all_test": "car_2 van_2", "cars_train": "car_0", "cars_test": "car_1"}
    for name, shapes in lists.items():
        (tmp_path / f"{name}.txt").write_text(shapes.replace(" ", "\n"))
    found = info(tmp_path)
    assert found["splits"] == {"train": 3, "test": 2} and "van/van_1.npy" in found["passed_over"]
    (tmp_path / "all_test.txt").write_text("car_2\nvan_7\n")
    assert "van_7 is not among the shapes" in invoke("data", "info", tmp_path, code=2).stderr
    (tmp_path / "cars_test.txt").write_text("van_1")
    assert "different ways of splitting" in invoke("data", "info", tmp_path, code=2).stderr


def test_every_file_that_might_be_a_shape_is_counted(tmp_path):
    write_clouds(tmp_path / "in", "{kind}/{shape}.npy")
    for name in ("car/a.vtk", "car/b.VTK", "van/c.mat", "van/notes.txt", "car/car_0.glb", "README.md", "car/a.png"):
        (tmp_path / "in" / name).write_text("?")
    assert "5 files not taken for shapes (2 .vtk, " in invoke("data", "info", tmp_path / "in").stdout
    assert "5 files" in invoke("data", "prepare", tmp_path / "in", "--out", tmp_path / "a.h5").stdout


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_its_folder(tmp_path, hdf5_set, kind):
    written = write_clouds(tmp_path / "in/data", "{split}/{kind}/{shape}.npy")
    assert found_in(shutil.make_archive(tmp_path / "a", kind, tmp_path / "in")) == written
    packed = shutil.make_archive(tmp_path / "b", kind, tmp_path, hdf5_set.name)
    assert dataset(packed).fingerprint == dataset(hdf5_set).fingerprint
    Path(packed).write_bytes(Path(packed).read_bytes()[:999])
    with pytest.raises(InputError, match="cannot be unpacked"):
        dataset(packed)


def test_an_archive_writes_nothing_outside_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    np.save(tmp_path / "a.npy", POINTS)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as packed, tarfile.open(tmp_path / "a.tar", "w") as tarred:
        packed.writestr("../../../../escaped.npy", (tmp_path / "a.npy").read_bytes())
        tarred.add(tmp_path / "a.npy", "../../../../escaped.npy")
    assert dataset(tmp_path / "a.zip").sizes == {"train": 1}
    with pytest.raises(InputError, match="cannot be unpacked"):
        dataset(tmp_path / "a.tar")
    assert not (tmp_path / "escaped.npy").exists()


@pytest.mark.parametrize(
    ("header", "row", "settings"),
    [
        ("plot,Scan ID,height,species,fold\n", "7,{0},1.5,{1},{2}\n", {"label_column": "Species"}),
        (
            "id,tree,label,class,part\n",
            "7,{0},big,{1},{2}\n",
            {"file_column": "tree", "label_column": "class", "split_column": "part"},
        ),
        ("id,tree,label,part\n", "7,{0},{1},{2}\n", {}),
        ("species;scan;\n", "{1};{0}\n", {}),
    ],
)
def test_tables_with_further_columns(tmp_path, header, row, settings):
    written = write_clouds(tmp_path / "in", "{shape}.npy")
    (tmp_path / "t.csv").write_text(header + "".join(row.format(*each) for each in written))
    found = found_in(tmp_path / "in", labels=tmp_path / "t.csv", **settings)
    assert found == written if "{2}" in row else {each[:2] for each in found} == {each[:2] for each in written}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([], "Set data.label_column to one of: plot, scan_id, height_m, species"),
        (["data.label_column=genus"], "data.label_column=genus is not a column"),
        (["data.label_column=height_m"], "look like measurements"),
    ],
)
def test_a_table_whose_labels_are_unclear(settings, message):
    tables = SAVED / "sets/tables"
    assert (
        message
        in invoke("data", "info", tables / "shapes", f"data.labels={tables}/survey.csv", *settings, code=2).stderr
    )


@pytest.mark.parametrize(
    ("labels", "is_refused"),
    [
        (np.linspace(12, 19, 60).round(1), True),
        (np.arange(60) % 30 / 10, True),
        (np.arange(60) * 3 + 120, True),
        ([f"{size},5 mm" for size in range(60)], True),
        (np.arange(60) % 5 / 2, False),
        (np.arange(60), False),
        (np.arange(60) % 6 * 100, False),
    ],
)
def test_measurements_are_not_classes(tmp_path, labels, is_refused):
    np.savez(tmp_path / "a.npz", points=np.random.default_rng(0).normal(size=(60, 9, 3)), labels=labels)
    assert (
        "look like measurements" in invoke("data", "info", tmp_path / "a.npz", code=2 * is_refused).stderr
    ) == is_refused
