"""The size of a batch whose results do not depend on it."""

import torch

_CPU_POINTS, _GPU_POINTS = 1 << 12, 1 << 16


def clouds_at_once(points: int, device: torch.device) -> int:
    """Choose how many clouds of so many points to run at once."""
    return max(1, (_CPU_POINTS if device.type == "cpu" else _GPU_POINTS) // max(1, points))
