"""Parts from ordinary files, and predictions that are written back into them."""

import laspy
import numpy as np
import pytest
import torch
import trimesh

import graphter
from graphter import InputError
from graphter.clouds.contents import Wanted
from graphter.clouds.preprocessing import Preprocessing
from graphter.clouds.reading import read_contents, read_geometry
from graphter.evaluation.metrics import segmentation_metrics
from tests.support.scans import SMALL, boxes, write_las, write_pcd, write_ply, write_table

PARTS = SMALL | {"task": "segmentation", "probe.c": 1}
HEAT = np.linspace(0.5, 9.5, 150, dtype=np.float32)


def parts_of(points):
    return np.where(points[:, 2] > 0, 20, 7).astype(np.uint8)


def with_seg(path, points, parts):
    write_table(path, points, HEAT)
    write_table(path.with_suffix(".seg"), parts)


def pointcept(path, points, parts):
    path.parent.mkdir()
    for name, values in {"coord": points, "segment": parts, "strength": HEAT}.items():
        np.save(path.with_name(name), values)


WRITERS = {
    ".ply": lambda path, points, parts: write_ply(path, points, Label=parts, Intensity=HEAT),
    ".pcd": lambda path, points, parts: write_pcd(path, points, label=parts, intensity=HEAT),
    "-text.pcd": lambda path, points, parts: write_pcd(path, points, "ascii", intensity=HEAT, label=parts),
    ".las": lambda path, points, parts: write_las(path, points, classification=parts, extra={"reflectance": HEAT}),
    ".laz": lambda path, points, parts: write_las(path, points, 6, extra={"part": parts, "reflectance": HEAT}),
    ".csv": lambda path, points, parts: write_table(
        path, points, parts, HEAT, header="A scan\nX;Y;Z;Class;Intensity", delimiter=";"
    ),
    ".xyz": lambda path, points, parts: write_table(path, points, parts),
    ".npy": lambda path, points, parts: np.save(path, np.c_[points, parts]),
    ".pts": with_seg,
    "/coord.npy": pointcept,
}


def write_set(folder, ending=".ply", count=12, parts_of=parts_of):
    folder.mkdir(parents=True)
    for at, points in enumerate(boxes(count, seed=len(folder.name))):
        WRITERS[ending](folder / f"{at}{ending}", points, parts_of(points))
    return folder


@pytest.mark.parametrize("ending", WRITERS)
def test_labels_are_read_from_each_format_and_written_back_into_it(tmp_path, ending):
    probed = graphter.probe("random", PARTS | {"data.source": write_set(tmp_path / "set", ending)}, tmp_path / "probe")
    assert probed.metrics["val/miou"] > 0.85 and graphter.load_model(probed.model).parts == [[7, 20]]
    new = write_set(tmp_path / "a new one", ending, 1, lambda points: np.ones(150, np.uint8))
    for _ in range(2):
        graphter.predict(probed.model, new, out=tmp_path / "out")
    field = "5" if ending in (".xyz", ".npy") else None  # without names, the old labels keep their column
    before, after = (read_contents(each / f"0{ending}", Wanted(parts=True)) for each in (new, tmp_path / "out"))
    assert np.array_equal(before.points, after.points)
    assert np.mean(after.geometry(Wanted((), True, field)).parts == parts_of(before.points)) > 0.9
    kept = before.fields.keys() - {before.part_field(Wanted(parts=True)) if field is None else None}
    assert (kept or ending == "/coord.npy") and all(
        np.array_equal(before.fields[name], after.fields[name]) for name in kept
    )
    assert ending != "/coord.npy" or np.array_equal(np.load(tmp_path / "out/0/strength.npy"), HEAT)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    return graphter.probe("random", PARTS | {"data.source": write_set(folder / "set")}, folder / "probe").model


def test_files_without_labels_get_a_new_field(model, tmp_path):
    points = boxes(1, seed=9)[0]
    write_las(tmp_path / "a.las", points, classification=np.full(150, 2))
    holes = np.where(np.arange(150)[:, None] == 3, np.nan, points)
    write_pcd(tmp_path / "b.pcd", holes)
    (tmp_path / "c.txt").write_text("//X,Y,Z,Note\n" + "".join(f'{x},{y},{z},"a, b" # seen\n' for x, y, z in holes))
    graphter.predict(model, [tmp_path / name for name in ("a.las", "b.pcd", "c.txt")], out=tmp_path / "out")
    scan = laspy.read(tmp_path / "out/a.las")
    assert set(scan.classification) == {2} and np.mean(scan.label == parts_of(points)) > 0.9
    assert b"WIDTH 75\nHEIGHT 2\n" in (tmp_path / "out/b.pcd").read_bytes()
    lines = (tmp_path / "out/c.txt").read_text().splitlines()
    assert (lines[0], lines[4]) == ("//X,Y,Z,Note,label", 'nan,nan,nan,"a, b",-1 # seen')
    for name in ("b.pcd", "c.txt"):
        assert (
            np.mean(read_geometry(tmp_path / "out" / name, Wanted(parts=True)).parts == np.delete(scan.label, 3)) > 0.9
        )


def test_an_edited_prediction_is_not_replaced(model, tmp_path):
    write_table(tmp_path / "a.xyz", boxes(1)[0])
    (found,) = graphter.predict(model, tmp_path / "a.xyz", out=tmp_path / "out").predictions
    found.file.write_text(corrected := found.file.read_text().replace(" 20\n", " 7\n", 1))
    with pytest.raises(InputError, match="not an earlier prediction"):
        graphter.predict(model, tmp_path / "a.xyz", out=tmp_path / "out")
    assert found.file.read_text() == corrected


PYRAMID = """ply
format ascii 1.0
comment Made by hand
element vertex 5
property float x
property float y
property float z
element face 5
property list uchar int vertex_indices
property list uchar float texcoord
property int label
property float Quality
end_header
-1 -1 0
1 -1 0
1 1 0
-1 1 0
0 0 2
3 0 1 4 1 0.5 5 0.25
4 3 2 1 0 2 0.5 0.75 9 0.5
3 1 2 4 1 0.5 5 0.75
3 2 3 4 1 0.5 5 1
3 3 0 4 1 0.5 -1 1.25
"""


def test_the_labels_of_faces(model, tmp_path):
    (tmp_path / "a.ply").write_text(PYRAMID)
    prepared = Preprocessing(300).apply(read_geometry(tmp_path / "a.ply", Wanted(parts=True)))
    x, y, z = prepared.in_place.T
    assert np.array_equal(prepared.parts, np.where(z < 1e-6, 9, np.where(-x > np.abs(y), -1, 5)))
    written = graphter.predict(model, tmp_path / "a.ply", out=tmp_path / "out").predictions[0].file
    found = read_contents(written, Wanted(parts=True))
    assert found.face_fields["label"][1] == 7 and found.face_fields["Quality"].tolist() == [0.25, 0.5, 0.75, 1, 1.25]
    assert b"comment Made by hand" in written.read_bytes() and np.float32([0.5, 0.75]).tobytes() in written.read_bytes()


def test_the_labels_of_vertices_and_of_a_seg_file_beside_a_mesh(tmp_path):
    ball = trimesh.creation.icosphere(3)
    ball.export(tmp_path / "faces.off")
    write_table(tmp_path / "faces.seg", parts_of(ball.triangles_center))
    trimesh.Trimesh(ball.vertices, ball.faces, vertex_attributes={"label": parts_of(ball.vertices)}).export(
        tmp_path / "vertices.ply"
    )
    for name in ("faces.off", "vertices.ply"):
        prepared = Preprocessing(300).apply(read_geometry(tmp_path / name, Wanted(parts=True)))
        assert np.mean(prepared.parts == parts_of(prepared.cloud)) > 0.95


def test_points_without_a_label_do_not_count():
    truth, predicted = torch.tensor([[1, 1, 2, -1, -1], [-1] * 5]), torch.tensor([[1, 2, 2, 1, 2], [1] * 5])
    assert segmentation_metrics(predicted, predicted, truth, torch.zeros(2).long(), ["a"], [[1, 2]])["miou"] == 0.5


@pytest.mark.parametrize("kind", ["linear", "head"])
def test_classes_may_share_ids_and_leave_points_out(tmp_path, kind):
    few = np.arange(150) % 3 == 0
    write_set(tmp_path / "set/up", parts_of=lambda points: np.where(few, 1 + (points[:, 2] > 0), 255).astype(np.uint8))
    write_set(tmp_path / "set/down", parts_of=lambda points: np.where(few, 1 + (points[:, 2] < 0), -1).astype(np.int32))
    settings = {"data.source": tmp_path / "set", "data.ignore_part": 255, "probe.kind": kind, "probe.epochs": 25}
    probed = graphter.probe("random", PARTS | settings | {"probe.batch_size": 8}, tmp_path / "probe", test=True)
    model = graphter.load_model(probed.model)
    assert model.parts == [[1, 2], [1, 2]] and probed.metrics["test/miou"] > 0.75
    assert model(torch.rand(2, 64, 3), [0, 1]).shape == (2, 64, 3)


def test_what_is_wrong_with_labels_is_named(tmp_path):
    settings = PARTS | {"data.source": write_set(tmp_path / "set", ".pts")}
    with pytest.raises(InputError, match=r"0\.pts: it has no material, which data\.part_field needs"):
        graphter.probe("random", settings | {"data.part_field": "material"}, tmp_path / "probe")
    write_table(tmp_path / "set/3.seg", np.ones(149))
    with pytest.raises(InputError, match=r"150 points, but 3\.seg has 149"):
        graphter.probe("random", settings, tmp_path / "probe")
    (tmp_path / "set/3.seg").unlink()
    with pytest.raises(InputError, match=r"3\.pts: it has no part labels"):
        graphter.probe("random", settings, tmp_path / "probe")
    assert not graphter.data_info(tmp_path / "set", PARTS | {"data.unlabelled": tmp_path / "set"}).passed_over


def test_coseg_chairs(reference, tmp_path):
    settings = PARTS | {"data.source": reference / "data/coseg-chairs", "model.width": 0.25, "probe.folds": 1}
    probed = graphter.probe("random", settings, tmp_path)
    assert probed.metrics["val/miou"] > 0.6 and len(graphter.load_model(probed.model).parts[0]) == 3
