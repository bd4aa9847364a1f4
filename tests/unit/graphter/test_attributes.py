"""`data.features`: colours, normals and other fields beside the coordinates."""

import h5py
import numpy as np
import pytest
import torch
import trimesh

import graphter
from graphter import InputError, serving
from graphter.clouds.contents import Wanted
from graphter.clouds.geometry import MalformedError, cloud_of
from graphter.clouds.preprocessing import Preprocessing
from graphter.clouds.reading import read_geometry
from graphter.data.dataset import Dataset
from graphter.runtime.randomness import BatchNoise, generator
from graphter.transforms.augmentation import Augmentation
from graphter.transforms.moving import transform
from graphter.transforms.views import draw_view
from tests.support.scans import SMALL, boxes, write_las, write_pcd, write_ply, write_table

RANDOM = np.random.default_rng(0)
POINTS, RGB = boxes(1, 40)[0], RANDOM.integers(0, 256, (40, 3), np.uint8)
NORMALS, STRENGTH = POINTS / np.linalg.norm(POINTS, axis=1, keepdims=True), RANDOM.integers(0, 999, 40, np.uint16)
NAMED = dict(zip(("red", "green", "blue"), RGB.T, strict=True))
PACKED = (RGB.astype(np.uint32) << np.uint32([16, 8, 0])).sum(1, np.uint32)
PCL_NORMALS = dict(zip(("normal_x", "normal_y", "normal_z"), NORMALS.T, strict=True))


def write_e57(path):
    from pye57 import E57

    columns = zip(
        ["cartesianX", "cartesianY", "cartesianZ", "colorRed", "colorGreen", "colorBlue"],
        [*POINTS.T, *RGB.T],
        strict=True,
    )
    with E57(str(path), "w") as file:
        file.write_scan_raw({name: values.copy() for name, values in columns} | {"intensity": STRENGTH.astype(float)})


def write_pointcept(path):
    for name, values in {"coord": POINTS, "color": RGB, "normal": NORMALS, "strength": STRENGTH[:, None]}.items():
        np.save(path.with_name(name), values)


PTX = "40\n1\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1"
FILES = {
    "a.ply": (
        "cni",
        lambda path: write_ply(
            path, POINTS, **NAMED, nx=NORMALS[:, 0], ny=NORMALS[:, 1], nz=NORMALS[:, 2], scalar_Intensity=STRENGTH
        ),
    ),
    "a.pcd": (
        "cni",
        lambda path: write_pcd(path, POINTS, rgb=PACKED.view(np.float32), intensity=STRENGTH, **PCL_NORMALS),
    ),
    "b.pcd": ("c", lambda path: write_pcd(path, POINTS, "ascii", rgb=PACKED.view(np.float32))),
    "c.pcd": ("c", lambda path: write_pcd(path, POINTS, "ascii", rgba=PACKED + np.uint32(0xFF000000))),
    "a.las": (
        "ci",
        lambda path: write_las(path, POINTS, intensity=STRENGTH, **{k: v * np.uint16(257) for k, v in NAMED.items()}),
    ),
    "a.laz": ("c", lambda path: write_las(path, POINTS, **NAMED)),
    "a.e57": ("ci", write_e57),
    "a.ptx": ("ci", lambda path: write_table(path, POINTS, STRENGTH, RGB, header=PTX)),
    "a.pts": ("ci", lambda path: write_table(path, POINTS, STRENGTH, RGB, header="40")),
    "a.csv": (
        "cni",
        lambda path: write_table(
            path, STRENGTH, POINTS, RGB, NORMALS, header="Intensity;X;Y;Z;R;G;B;Nx;Ny;Nz", delimiter=";"
        ),
    ),
    "a.xyz": ("cn", lambda path: write_table(path, POINTS, RGB / 255, NORMALS)),
    "b.xyz": ("i", lambda path: write_table(path, POINTS, STRENGTH)),
    "a.npy": ("cn", lambda path: np.save(path, np.c_[POINTS, NORMALS, RGB].T)),
    "coord.npy": ("cni", write_pointcept),
    "a.bin": ("i", lambda path: np.c_[POINTS, STRENGTH].astype("<f4").tofile(path)),
    "a.off": ("cn", lambda path: write_table(path, POINTS, NORMALS, RGB, header="CNOFF\n40 0 0")),
    "a.obj": ("c", lambda path: np.savetxt(path, np.c_[POINTS, RGB / 255], "v" + " %.8f" * 6)),
    "a.glb": ("c", lambda path: trimesh.PointCloud(POINTS, RGB).export(path)),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_attributes(tmp_path, name):
    has, write = FILES[name]
    write(tmp_path / name)
    wanted = {"color": RGB / 255, "normal": NORMALS, "intensity": STRENGTH}
    features = tuple(feature for feature in wanted if feature[0] in has)
    found = read_geometry(tmp_path / name, Wanted(features))
    assert np.allclose(found.attributes, np.column_stack([wanted[each] for each in features]), atol=1e-5)
    with pytest.raises(MalformedError, match="has no curvature"):
        read_geometry(tmp_path / name, Wanted(("curvature",)))


def test_normals_are_never_taken_for_colours(tmp_path):
    write_table(tmp_path / "a.xyz", POINTS, np.abs(NORMALS))
    with pytest.raises(MalformedError, match=r"has no color.*column 4"):
        read_geometry(tmp_path / "a.xyz", Wanted(("color",)))


@pytest.mark.parametrize("suffix", ["ply", "glb", "obj", "stl", "off"])
def test_a_mesh_gives_the_normals_of_its_faces(tmp_path, suffix):
    trimesh.creation.box().export(tmp_path / f"box.{suffix}")
    treatment = Preprocessing(200, given_up="y", features=("normal",))
    points, normals = np.hsplit(
        treatment.apply(read_geometry(tmp_path / f"box.{suffix}", Wanted(("normal",)))).cloud, 2
    )
    assert np.allclose((points * normals).sum(1), 3**-0.5)


def test_a_mesh_gives_the_colours_of_its_faces_vertices_or_material(tmp_path):
    def colours(mesh, name):
        mesh.export(tmp_path / name)
        return np.hsplit(
            Preprocessing(200, features=("color",)).apply(read_geometry(tmp_path / name, Wanted(("color",)))).cloud, 2
        )

    box = trimesh.creation.box()
    box.visual.face_colors = 255 * (box.face_normals > 0)
    points, found = colours(box, "faces.ply")
    assert np.array_equal(found, np.isclose(points, 3**-0.5))
    box.visual.vertex_colors = 255 * (box.vertices > 0)
    points, found = colours(box, "vertices.glb")
    assert np.allclose(found, points * 3**0.5 / 2 + 0.5, atol=1e-5)
    box.visual = trimesh.visual.TextureVisuals(
        material=trimesh.visual.material.PBRMaterial(baseColorFactor=[255, 0, 0, 255])
    )
    assert (colours(box, "material.glb")[1] == [1, 0, 0]).all()


@pytest.mark.parametrize("points", [20, 100])
def test_attributes_stay_with_their_points_in_any_order(points):
    repeated = np.r_[np.c_[POINTS, POINTS[:, :1]], np.c_[POINTS[:5], np.full(5, 9)], [[np.nan, 0, 0, 5]]]
    treatment = Preprocessing(points, features=("height",))
    first, second = (
        treatment.apply(cloud_of(rows, None, rows[:, 3:].astype(np.float32)))
        for rows in (repeated, RANDOM.permutation(repeated))
    )
    assert np.array_equal(first.cloud, second.cloud) and np.allclose(
        first.cloud[:40, 3], first.in_place[:40, 0], atol=1e-6
    )


@pytest.mark.parametrize("how", ["rotation", "shear", "translation", "view", "rotate", "upright", "align"])
def test_only_coordinates_move_and_normals_turn_with_them(how):
    random, normal = np.random.default_rng(0), np.array([2, 3, 6]) / 7
    flat = np.cross(random.normal(size=(4, 64, 3)), normal)
    clouds = torch.tensor(np.concatenate([flat, np.broadcast_to([0.25, *normal], (4, 64, 4))], 2))
    settings = {"data.features": ["heat", "normal"], "transform.rate": 1, "transform.magnitude": 3}
    config = graphter.load_config(SMALL, settings, {"pretrain.views.jitter": 0})
    noise = BatchNoise(generator("cpu", 0), 4, slice(None))
    if how == "view":
        moved = draw_view(clouds, config, "z", noise)
    elif how == "align":
        moved = torch.tensor(
            Preprocessing(64, features=config.data.features, align="pca").all_aligned(clouds.numpy())[0]
        )
    elif how in ("rotate", "upright"):
        moved = Augmentation(how, "z", config.data.features)(clouds, noise)
    else:
        moved = transform(clouds, graphter.load_config(config, {"transform.kind": how}), noise).points
    heights = (moved[..., :3] * moved[..., 4:]).sum(2)
    assert not torch.allclose(moved[..., :3], clouds[..., :3]) and (moved[..., 3] == 0.25).all()
    assert heights.std(1).max() < (0.02 if how in ("rotate", "upright") else 1e-6)
    assert torch.allclose(moved[..., 4:].norm(dim=2), torch.tensor(1.0).double())


def coloured(count, seed=0):
    """Boxes in three muted colours, with an intensity in large units."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 3
    colours = 100 + 30 * np.eye(3)[labels, None] + random.integers(-40, 40, (count, 150, 3))
    return np.concatenate([boxes(count, seed=seed), colours, random.normal(3e4, 1e3, (count, 150, 1))], 2), labels


def test_noisy_colours_do_not_drown_the_shape(tmp_path):
    labels, colours = np.arange(120) % 3, np.random.default_rng(0).integers(0, 255, (120, 200, 3))
    shapes = boxes(120, 200, sides=(0.9, 1)) * np.array([[1, 1, 1], [1, 0.7, 1], [1, 1, 0.7]])[labels, None]
    np.savez(tmp_path / "set.npz", points=shapes, colors=colours, labels=labels)
    settings = SMALL | {"data.source": tmp_path / "set.npz", "data.size": False}
    settings |= {"data.features": ["color"], "model.k": 16}
    raw, smooth = (
        graphter.probe("random", settings | {"model.smooth_features": own}, tmp_path / str(own))
        for own in (False, True)
    )
    assert smooth.metrics["val/accuracy"] > raw.metrics["val/accuracy"] + 0.1


@pytest.mark.parametrize("encoder", ["dgcnn", "pointnet"])
def test_classes_that_differ_only_in_colour(tmp_path, encoder):
    for at, (cloud, label) in enumerate(zip(*coloured(75), strict=True)):
        (tmp_path / f"set/{label}").mkdir(parents=True, exist_ok=True)
        write_table(tmp_path / f"set/{label}/{at}.csv", cloud, header="x,y,z,r,g,b,intensity", delimiter=",")
    settings = SMALL | {
        "data.source": tmp_path / "set",
        "data.features": "[Colour, intensity]",
        "model.encoder": encoder,
    }
    trained = graphter.pretrain(settings | {"pretrain.objective.contrastive": 0.3}, tmp_path / "run")
    probed = graphter.probe(trained.encoder, {}, tmp_path / "probe")
    assert probed.metrics["val/accuracy"] >= 0.95
    new, labels = coloured(6, seed=1)
    assert graphter.predict(probed.model, new).labels == list(map(str, labels))
    assert list(serving._load_pyfunc(str(probed.model)).predict(new)["label"]) == list(map(str, labels))
    assert graphter.predict(probed.model, tmp_path / "set/2/2.csv").labels == ["2"]

    write_table(tmp_path / "bare.xyz", new[0, :, :3])
    with pytest.raises(InputError, match=r"bare\.xyz: it has no color"):
        graphter.predict(probed.model, tmp_path / "bare.xyz")
    with pytest.raises(InputError, match=r"data\.features was \[color,intensity\]"):
        graphter.probe(trained.encoder, {"data.features": []}, tmp_path / "other")
    write_table(
        tmp_path / "set/2/2.csv",
        coloured(75)[0][2] + [0, 0, 0, 1, 0, 0, 0],
        header="x,y,z,r,g,b,intensity",
        delimiter=",",
    )
    with pytest.raises(InputError, match=r"content of data\.features is not the same"):
        graphter.probe(trained.encoder, {}, tmp_path / "probe")


def test_sets_give_the_same_clouds_and_splits_whichever_attributes_are_used(tmp_path):
    clouds, labels = coloured(30)
    np.savez(
        tmp_path / "set.npz", points=clouds[..., :3], colors=clouds[..., 3:6], intensity=clouds[..., 6], labels=labels
    )
    with h5py.File(tmp_path / "set.h5", "w") as file:
        file["data"], file["intensity"], file["label"] = clouds[..., :6], clouds[..., 6], labels
    both = SMALL | {"data.features": ["color", "intensity"]}
    prepared = graphter.prepare_data(tmp_path / "set.npz", tmp_path / "prepared.h5", both).file

    def loaded(source, features, split="all"):
        data = Dataset(graphter.load_config(SMALL, {"data.source": source, "data.features": features}).data)
        points = data.load(split).points
        return points[points[:, 0, 0].argsort()]

    whole = loaded(tmp_path / "set.npz", ["intensity", "color"])
    assert all(torch.equal(loaded(each, ["intensity", "color"]), whole) for each in (tmp_path / "set.h5", prepared))
    assert torch.equal(loaded(prepared, [], "val"), loaded(tmp_path / "set.npz", ["color"], "val")[..., :3])
    assert torch.equal(loaded(prepared, [], "val"), loaded(tmp_path / "set.npz", [], "val"))
    for source in (prepared, "synthetic"):
        with pytest.raises(InputError, match=r"data\.features"):
            loaded(source, ["normal"])
