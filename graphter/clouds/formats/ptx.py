"""Leica's PTX files. All their scans together are one shape, each in its recorded pose."""

from pathlib import Path

import numpy as np

from graphter.clouds.contents import Contents
from graphter.clouds.formats.text import text_of
from graphter.clouds.geometry import check_claim

_POSE, _POINTS = 6, 10  # a scan's lines: its columns and rows, the scanner's place and axes, a 4×4 pose, the points


def read(path: Path, with_fields: bool) -> Contents:
    lines = [line for line in text_of(path).split("\n") if line.strip()]
    scans, at = [], 0
    while at < len(lines):
        count = int(lines[at]) * int(lines[at + 1])
        check_claim(count, max(0, len(lines) - at - _POINTS))
        pose = np.loadtxt(lines[at + _POSE : at + _POINTS])
        rows = np.loadtxt(
            lines[at + _POINTS : at + _POINTS + count], usecols=None if with_fields else range(3), ndmin=2
        )
        rows = rows[rows[:, :3].any(1)]  # 0 0 0 is a beam that did not return
        rows[:, :3] = rows[:, :3] @ pose[:3, :3] + pose[3, :3]
        scans.append(rows)
        at += _POINTS + count
    width = min((scan.shape[1] for scan in scans), default=3)
    rows = np.concatenate([np.empty((0, width)), *(scan[:, :width] for scan in scans)])
    return Contents(rows[:, :3], dict(zip(("intensity", "red", "green", "blue"), rows.T[3:], strict=False)))
