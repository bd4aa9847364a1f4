"""Files as people save them give the right points, and broken ones a message."""

import json
import pickle
import re
import struct
import subprocess
import sys

import laspy
import numpy as np
import pytest
import trimesh
from pypcd4 import Encoding, PointCloud

from graphter import InputError, read_cloud
from graphter.clouds.reading import read_geometry

POINTS = np.array([[665187.522, 5648349.895, 241.75], [665180.25, 5648347.104, -2.5], [665171.5, 5648381, 0.125]] * 2)
POINTS[3:] += 1.5
BOX = trimesh.creation.box((1, 2, 3))


def table(row="{} {} {}", before="", after="", points=POINTS):
    return before + "".join(row.format(*point, n=n) + "\n" for n, point in enumerate(points.tolist(), 1)) + after


@pytest.mark.parametrize("folder", ["formats", "formats-more"])
def test_the_real_files(reference, folder):
    for name, expected in json.loads((reference / folder / "expected.json").read_text()).items():
        path = reference / folder / name
        cloud, size = read_cloud(path), np.ptp([expected["min"], expected["max"]], axis=0).max()
        assert cloud.dtype == np.float64, name
        np.testing.assert_allclose(
            [cloud.min(0), cloud.max(0)], [expected["min"], expected["max"]], 0, max(1e-6 * size, 1e-8), err_msg=name
        )
        if expected["kind"] == "mesh":
            assert read_geometry(path).areas().sum() == pytest.approx(expected["area"], rel=1e-5), name
        else:
            assert len(cloud) == expected["count"] and read_geometry(path).triangles is None, name
        assert read_cloud(path, 77).shape == (77, 3)


TABLES = {
    "commas": table("{},{},{}"),
    "commas and blanks": table("  {}, {},  {} "),
    "semicolons": table("{};{};{};"),
    "tabs": table("{}\t{}\t{}\t\t"),
    "bars": table("{}|{}|{}"),
    "quotes": table('"{}","{}","{}"', '"x","y","z"\n'),
    "rows in quotes": table('"{} {} {}"'),
    "Windows": "\ufeff" + table().replace("\n", "\r\n"),
    "old Macs": table().replace("\n", "\r"),
    "no last newline": table()[:-1],
    "comments": table("{} {} {}  # seen\n\n// again", "# 1 2 3\n% 4 5 6\n"),
    "a title": table("{},{},{}", "Scan 12 03 2024 of the hall,,\n,,\nX,Y,Z\n", ",,\n"),
    "a title with numbers": table(before="Scan 12 03 2024\n"),
    "a count": table(before="6\n"),
    "Excel's hint": table("{};{};{}", "sep=;\n"),
    "decimal commas": table("{};{};{}").replace(".", ","),
    "decimal commas and blanks": table().replace(".", ","),
    "decimal commas in quotes": table('"{}","{}","{}"').replace(".", ","),
    "further columns": table("{},{},{},255,0,0,left wall"),
    "another order": table("{n},{2},0.5,{0},{1}", "id,Z (m),normal x,X (m),Y (m)\n"),
    "pandas' index": table("{n},{},{},{}", ",x,y,z\n"),
    "a surveyor's": table("P{n},{1},{0},{2}", "Point,Northing,Easting,Elevation\n"),
    "numbered rows": table("{n} {} {} {}"),
    "CloudCompare's": table("{},{},{},7", "//X,Y,Z,R\n"),
    "ParaView's": table("9,{},{},{}", '"Id","Points:0","Points:1","Points:2"\n'),
    "two files joined": table("{},{},{}", "x,y,z\n", points=POINTS[:2])
    + table("{},{},{}", "x,y,z\n", points=POINTS[2:]),
    "gaps": table("{},{},{}", "x,y,z\nnan,nan,nan\n", "1,,3\n1,2,\nNA,NA,NA\n"),
    "pandas' numbered columns": table("{},{},{}", "0,1,2\n"),
    "those with colours": table("{},{},{},255,0,0", "0,1,2,3,4,5\n"),
    "those with blanks and an index": table("{n}7 {} {} {}", " 0 1 2\n"),
    "an index that was saved twice": table("{n},{n}7,{},{},{}", ",Unnamed: 0,0,1,2\n"),
    "a filtered index without a header": table("{n}7,{},{},{}"),
    "a filtered index and other names": table("{n}7,{},{},{}", ",a,b,c\n"),
    "an index that numpy saved": table("{n}7.0 {} {} {}"),
    "numbered columns that a spreadsheet formatted": table("{},{},{}", "0.00,1.00,2.00\n"),
    "R's": table('"{n}7" {} {} {}', '"x" "y" "z"\n'),
    "exponents": table("{:.12E} {:+.12e} {}").replace("-2.5", "−2.5"),
}


@pytest.mark.parametrize("variant", TABLES)
def test_tables_as_people_save_them(tmp_path, variant):
    (path := tmp_path / "scan.TXT").write_bytes(TABLES[variant].encode())
    np.testing.assert_array_equal(read_cloud(path), POINTS)


@pytest.mark.parametrize("first", [[0, 1, 2], [1, 2, 3]])
@pytest.mark.parametrize("kind", ["millimetres with normals", "voxels", "a grid of heights", "floats"])
def test_real_coordinates_are_not_taken_for_an_index_or_a_header(tmp_path, kind, first):
    random = np.random.default_rng(0)
    rows, style = {
        "millimetres with normals": (
            np.c_[random.permutation(9000)[:150].reshape(50, 3), random.uniform(size=(50, 3))],
            "%g",
        ),
        "voxels": (random.integers(9, size=(50, 3)), "%d"),
        "a grid of heights": (np.c_[np.arange(50), np.ones(50), random.uniform(size=(50, 2))], "%.2f"),
        "floats": (random.normal(size=(50, 3)), "%.18e"),
    }[kind]
    rows[0, :3] = first
    np.savetxt(tmp_path / "a.txt", rows, style)
    np.testing.assert_allclose(read_cloud(tmp_path / "a.txt"), rows[:, :3], atol=0.005)


def text_of(suffix):
    if suffix == "pcd":
        header = (
            "VERSION .5\nFIELDS rgb x y z\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\nWIDTH 6\nHEIGHT 1\nPOINTS 6\n"
        )
        return table("1 {} {} {}", f"{header}DATA ascii\n")
    text = BOX.export(
        file_type="stl_ascii" if suffix == "stl" else suffix, **({"encoding": "ascii"} if suffix == "ply" else {})
    )
    return text if isinstance(text, str) else text.decode()


@pytest.mark.parametrize("suffix", ["off", "obj", "ply", "stl", "pcd"])
@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", " \n\n"),
        lambda text: text.replace(" ", "\t").replace("\n", "\n  ").rstrip(),
        lambda text: text.replace("\n", "\n# für später\n", 2),
    ],
)
def test_other_text_formats_as_people_save_them(tmp_path, suffix, rewrite):
    clean, saved = tmp_path / f"clean.{suffix}", tmp_path / f"saved.{suffix.upper()}"
    clean.write_text(text_of(suffix))
    saved.write_bytes(rewrite(text_of(suffix)).encode())
    np.testing.assert_array_equal(read_cloud(saved, 50), read_cloud(clean, 50))
    bounds = [POINTS.min(0), POINTS.max(0)] if suffix == "pcd" else BOX.bounds
    np.testing.assert_array_equal([read_cloud(saved).min(0), read_cloud(saved).max(0)], bounds)


def binary_files(folder):
    points = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
    np.save(folder / "cloud.npy", points)
    for encoding in (Encoding.BINARY, Encoding.BINARY_COMPRESSED):
        PointCloud.from_xyz_points(points.round(1)).save(folder / f"{encoding.value}.pcd", encoding)
    scan = laspy.create()
    scan.header.offsets, scan.header.scales = POINTS.min(0), np.full(3, 0.001)
    scan.x, scan.y, scan.z = POINTS.T
    scan.write(folder / "scan.las")
    for suffix in ("ply", "stl"):
        BOX.export(folder / f"box.{suffix}")
    return points


def test_binary_formats(tmp_path):
    points = binary_files(tmp_path)
    np.testing.assert_array_equal(read_cloud(tmp_path / "cloud.npy"), points)
    for name in ("binary.pcd", "binary_compressed.pcd"):
        np.testing.assert_array_equal(read_cloud(tmp_path / name), points.round(1))
    np.testing.assert_allclose(read_cloud(tmp_path / "scan.las"), POINTS, rtol=0, atol=1e-6)
    assert [read_geometry(tmp_path / name).areas().sum() for name in ("box.ply", "box.stl")] == [22, 22]
    for stored in (points.T, points[None], np.asfortranarray(np.c_[points, points])):
        np.save(tmp_path / "other.npy", stored)
        np.testing.assert_array_equal(read_cloud(tmp_path / "other.npy"), points)


@pytest.mark.parametrize("share", [0.3, 0.7, 0.97])
def test_every_format_that_states_its_size_notices_a_cut(tmp_path, share):
    binary_files(tmp_path)
    for suffix in ("off", "ply", "stl", "pcd"):
        (tmp_path / f"text.{suffix}").write_text(text_of(suffix).rstrip())
    (tmp_path / "text.pts").write_text(table("{} {} {} 1 2 3 4 5", "6\n").rstrip())
    for path in list(tmp_path.iterdir()):
        path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
        with pytest.raises(InputError, match=f"{path.name}: .*truncated"):
            read_cloud(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ply", "", "it is empty"),
        ("a.xyz", "nan nan nan\n" * 3, "all its points are NaN"),
        ("a.csv", "x,y,z\n", "no rows of three numbers"),
        ("a.csv", "x,y,value\n1,2,3\n", "x and y but no z"),
        ("a.csv", "x,y,z\n1,5,2,5,3,5\n", "line 2 has 6 columns, and its header 3"),
        ("a.csv", "1;2;3\n1,234;5;6\n", "may mark decimals or thousands"),
        ("a.csv", "1,5;2,5;3,5\n1.234,5;2;3\n", "line 2 has '1.234,5'"),
        ("a.txt", "289 814,5\t4 320,5\t7\n", "'289 814,5' may be one number or several"),
        ("a.csv", "time,a,b,c\n0.5,1,2,3\n", "does not say which are x, y and z"),
        ("a.csv", "x,y,z\n1,oops,3\n4,5,6\n7,8,9\n", "line 2 has 'oops'"),
        ("a.xyz", "1 2 3\n4 5\n7 8 9\n", "line 2 is truncated"),
        ("a.xyz", "1 2 3 0 0\n4 5 6", "truncated in line 2"),
        ("a.txt", b"\x89PNG\0\0\0", "it is not text"),
        ("a.csv", "0,1,2\n7,8,9\n8,9,9\n", "may be a point, or number the columns"),
        ("a.csv", "1,0.5,1.5,2.5\n1,0.6,1.6,2.6\n2,0.7,1.7,2.7\n", "may be x or an id"),
        ("a.csv", ",a,b\n4,0.5,1.5\n7,0.6,1.6\n9,0.7,1.7\n", "only two columns"),
        ("a.asc", "ncols 4\nnrows 2\n1 2 3 4\n5 6 7 8\n", "a raster"),
        ("a.e57", "ASTM-E57", "cannot be read as E57"),
        ("a.glb", "glTF", "cannot be read as GLB"),
        ("a.3mf", "PK", "cannot be read as 3MF"),
        ("a.gltf", '{"extensionsRequired": ["KHR_draco_mesh_compression"]}', "without compression"),
        ("a.ptx", "2\n2\n0 0 0\n", "truncated"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 1 1\n2 2 2\n3 0 1 2\n", "mesh without area"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 nan\n3 0 1 2\n", "corners that are NaN"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 4\n", "not among its 3"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2", "truncated"),
        ("a.obj", "<html>Not found</html>", "holds no points"),
        ("a.stl", "solid a\nendsolid a\n", "holds no points"),
        ("a.fbx", "Kaydara", "format is not one of OFF"),
    ],
)
def test_bad_files_are_named_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=f"{name}: .*{re.escape(message)}"):
        read_cloud(tmp_path / name)


def test_headers_that_claim_billions_are_refused_in_little_memory(tmp_path):
    binary_files(tmp_path)
    for suffix in ("off", "ply", "pcd"):
        (tmp_path / f"text.{suffix}").write_text(text_of(suffix))
    (tmp_path / "text.pts").write_text(table(before="4000000000\n"))
    for path in tmp_path.iterdir():
        content = re.sub(rb"(vertex |POINTS |WIDTH |OFF\n)\d+", rb"\g<1>4000000000", path.read_bytes())
        content = content.replace(b"(300, 3), }       ", b"(4000000000, 3), }")
        if at := {".stl": 80, ".las": 107}.get(path.suffix):
            content = content[:at] + struct.pack("<I", 4_000_000_000) + content[at + 4 :]
        path.write_bytes(content)
    script = """
import resource, sys, psutil, graphter, laspy, pypcd4, trimesh
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + (200 << 20)] * 2)
for path in sys.argv[1:]:
    try:
        graphter.read_cloud(path)
    except graphter.InputError as error:
        print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", script, *tmp_path.iterdir()], text=True).splitlines()
    assert len(lines) == 10 and all(re.search(r"claims (4|12),000,000,000", line) for line in lines), lines


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_file_never_runs_code(tmp_path):
    np.save(tmp_path / "a.npy", np.array([Trap(tmp_path / "sprung")]))
    (tmp_path / "b.npy").write_bytes(pickle.dumps(Trap(tmp_path / "sprung")))
    for name in ("a.npy", "b.npy"):
        with pytest.raises(InputError, match=name):
            read_cloud(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def test_relative_indices_count_from_where_they_stand(tmp_path):
    first, second = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf -3 -2 -1\n", "o b\nv 0 0 5\nv 2 0 5\nv 0 2 5\nf -3/1 -2/1 \\\n-1/1\n"
    (tmp_path / "a.obj").write_text(first + second)
    assert read_geometry(tmp_path / "a.obj").areas().tolist() == [0.5, 2]


@pytest.mark.parametrize("start", range(8))
def test_a_concave_face_keeps_its_outline(tmp_path, start):
    outline = np.roll([(0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)], start, 0)
    (tmp_path / "u.obj").write_text("".join(f"v {x} 4 {y}\n" for x, y in outline) + "f 1 2 3 4 5 6 7 8\n")
    x, _, y = read_cloud(tmp_path / "u.obj", 500).T
    assert read_geometry(tmp_path / "u.obj").areas().sum() == 7 and not ((x > 1) & (x < 2) & (y > 1)).any()
