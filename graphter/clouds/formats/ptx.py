"""Leica's PTX files. All their scans together are one shape, each in its recorded pose."""

from pathlib import Path

import numpy as np

from graphter.clouds.formats.text import text_of
from graphter.clouds.geometry import Geometry, check_claim, cloud_of

_POSE, _POINTS = 6, 10  # a scan's lines: its columns and rows, the scanner's place and axes, a 4×4 pose, the points


def read(path: Path) -> Geometry:
    lines = [line for line in text_of(path).split("\n") if line.strip()]
    scans, at = [np.empty((0, 3))], 0
    while at < len(lines):
        count = int(lines[at]) * int(lines[at + 1])
        check_claim(count, max(0, len(lines) - at - _POINTS))
        pose = np.loadtxt(lines[at + _POSE : at + _POINTS])
        points = np.loadtxt(lines[at + _POINTS : at + _POINTS + count], usecols=(0, 1, 2), ndmin=2)
        scans.append(points[points.any(1)] @ pose[:3, :3] + pose[3, :3])  # 0 0 0 is a beam that did not return
        at += _POINTS + count
    return cloud_of(np.concatenate(scans))
