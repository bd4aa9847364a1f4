"""E57 files. All their scans together are one shape, each in its recorded pose."""

from pathlib import Path

import numpy as np

from graphter.clouds.geometry import Geometry, check_claim, cloud_of
from graphter.clouds.strays import returned


def read(path: Path) -> Geometry:
    from pye57 import E57
    from pye57.utils import convert_spherical_to_cartesian

    scans = [np.empty((0, 3))]
    with E57(str(path)) as file:
        headers = [file.get_header(index) for index in range(file.scan_count)]
        check_claim(sum(header.point_count for header in headers))
        for index, header in enumerate(headers):
            fields = file.read_scan(index, transform=False, ignore_missing_fields=True)
            if "cartesianX" in fields:
                points = np.column_stack([fields[f"cartesian{axis}"] for axis in "XYZ"])
            else:
                polar = np.column_stack([fields[f"spherical{name}"] for name in ("Range", "Azimuth", "Elevation")])
                points = convert_spherical_to_cartesian(polar)
            points = points[returned(points)]  # before the pose moves them away from 0 0 0
            scans.append(file.to_global(points, header.rotation, header.translation) if header.has_pose() else points)
    return cloud_of(np.concatenate(scans))
