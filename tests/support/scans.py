"""Clouds whose answer lies in their size, pose, colour or parts, and files that hold such fields."""

import laspy
import numpy as np
import trimesh

SMALL = {
    "data.points": 64,
    "data.resample": "farthest",
    "model.k": 6,
    "model.width": 0.125,
    "pretrain.epochs": 1,
    "device": "cpu",
}


def boxes(count, points=150, seed=0, sides=(0.5, 1)):
    """Points on the surfaces of boxes (count, points, 3), no two of which have the same proportions."""
    random = np.random.default_rng(seed)
    inside = random.uniform(-1, 1, (count, points, 3))
    return inside / np.abs(inside).max(2, keepdims=True) * random.uniform(*sides, (count, 1, 3))


def write_ply(path, points, **fields):
    trimesh.Trimesh(points, vertex_attributes=fields, process=False).export(path)


def write_las(path, points, point_format=3, extra=None, **fields):
    scan = laspy.create(point_format=point_format)
    scan.header.scales = [1e-5] * 3
    scan.x, scan.y, scan.z = points.T
    for name, values in (extra or {}).items():
        scan.add_extra_dim(laspy.ExtraBytesParams(name, values.dtype))
        scan[name] = values
    for name, values in fields.items():
        scan[name] = values
    scan.write(path)


def write_pcd(path, points, data="binary", **fields):
    columns = dict(zip("xyz", points.T.astype(np.float32), strict=True)) | fields
    header = {
        "FIELDS": columns,
        "SIZE": [each.itemsize for each in columns.values()],
        "TYPE": [each.dtype.kind.upper() for each in columns.values()],
        "WIDTH": [len(points) // 2],
        "HEIGHT": [2],
        "DATA": [data],
    }
    rows = np.rec.fromarrays(list(columns.values()))
    text = "".join(" ".join(map(repr, row)) + "\n" for row in rows.tolist()).encode()
    lines = "".join(" ".join(map(str, [key, *values])) + "\n" for key, values in header.items())
    path.write_bytes(lines.encode() + (text if data == "ascii" else rows.tobytes()))


def write_table(path, *columns, header="", delimiter=" "):
    np.savetxt(path, np.column_stack(columns), "%.9g", delimiter, header=header, comments="")
