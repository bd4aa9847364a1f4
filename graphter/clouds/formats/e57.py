"""E57 files. All their scans together are one shape, each in its recorded pose."""

from pathlib import Path

import numpy as np

from graphter.clouds.contents import Contents
from graphter.clouds.geometry import check_claim
from graphter.clouds.strays import returned

_FIELDS = ("intensity", "colorRed", "colorGreen", "colorBlue")


def read(path: Path, with_fields: bool) -> Contents:
    from pye57 import E57
    from pye57.utils import convert_spherical_to_cartesian

    scans, others = [np.empty((0, 3))], []
    with E57(str(path)) as file:
        headers = [file.get_header(index) for index in range(file.scan_count)]
        check_claim(sum(header.point_count for header in headers))
        for index, header in enumerate(headers):
            fields = file.read_scan(
                index, intensity=with_fields, colors=with_fields, transform=False, ignore_missing_fields=True
            )
            if "cartesianX" in fields:
                points = np.column_stack([fields[f"cartesian{axis}"] for axis in "XYZ"])
            else:
                polar = np.column_stack([fields[f"spherical{name}"] for name in ("Range", "Azimuth", "Elevation")])
                points = convert_spherical_to_cartesian(polar)
            points = points[is_point := returned(points)]  # before the pose moves them away from 0 0 0
            others.append({name: fields[name][is_point] for name in _FIELDS if name in fields})
            scans.append(file.to_global(points, header.rotation, header.translation) if header.has_pose() else points)
    shared = [name for name in _FIELDS if others and all(name in scan for scan in others)]
    return Contents(np.concatenate(scans), {name: np.concatenate([scan[name] for scan in others]) for name in shared})
