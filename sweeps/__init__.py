"""Hyperparameter sweeps of graphter on Ray Tune, Optuna and Ray Train, tracked in MLflow.

Start with `run` and `load`. docs/python.md shows them at work.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sweeps.analysis.results import SweepResult
    from sweeps.api import (
        benchmark,
        compare,
        list_sweeps,
        load,
        plan,
        promote,
        replay_searches,
        run,
        stop,
        sync,
        ui,
        write_report,
    )

__all__ = [
    "SweepResult",
    "benchmark",
    "compare",
    "list_sweeps",
    "load",
    "plan",
    "promote",
    "replay_searches",
    "run",
    "stop",
    "sync",
    "ui",
    "write_report",
]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    """Import the functions on first use, since Ray's workers import this package too and need none of them."""
    if name not in __all__:
        raise AttributeError(f"module 'sweeps' has no attribute {name!r}")
    return getattr(import_module("sweeps.api"), name)
