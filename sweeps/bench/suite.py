"""`graphter-sweep bench`: the time and memory of every feature, through every interface that offers it."""

import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from rich.console import Console

from graphter.cli.output import table
from graphter.config.tree import ConfigLike, load_config
from graphter.errors import InputError
from graphter.io.storage import Location
from sweeps.bench.features import FEATURES, ONNX
from sweeps.bench.inputs import Inputs
from sweeps.bench.jobs import Command, Measurement, measure

_DEFAULTS = {"data.points": 64}  # on small clouds, all that is not the network weighs most


@dataclass(frozen=True)
class Timing:
    """One feature through one interface, on one input."""

    feature: str
    interface: str
    size: int
    unit: str  # what `size` counts
    seconds: float
    peak_bytes: int
    reference_seconds: float | None  # of the feature's first row. Beside a command, that includes its imports


@dataclass(frozen=True)
class Benchmark:
    """What `benchmark` measured."""

    timings: list[Timing]
    left_out: list[str]  # the interfaces whose libraries are not installed


def run_benchmark(
    config: ConfigLike, only: Collection[str], scale: float, seed: int, storage: Location | None, log: Console
) -> Benchmark:
    """Time the features that are named, or all. Every measurement has a new process and an empty cache."""
    if unknown := sorted(set(only) - FEATURES.keys()):
        raise InputError(f"--only {unknown[0]} is not a feature. Use one of: {', '.join(FEATURES)}.")
    if not 0 < scale <= 10:
        raise InputError(f"--scale {scale} is not allowed: it must be above 0, and at most 10.")
    load_config(_DEFAULTS, config)
    left_out = [] if all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))) else [ONNX]
    chosen = {
        name: each for name, each in FEATURES.items() if name in (only or FEATURES) and each.needs not in left_out
    }
    cases = [(name, size) for name, feature in chosen.items() for size in feature.sizes(scale)]
    timings = []
    with tempfile.TemporaryDirectory(prefix="graphter-bench-") as scratch:
        inputs = Inputs(Path(scratch), (_DEFAULTS, config), seed, storage)
        for name, size in cases:
            feature, reference = FEATURES[name], list[Measurement]()
            for interface, job_for in feature.interfaces.items():
                if interface in left_out:
                    continue
                found = measure(job := job_for(inputs, size), inputs.folder)
                against = next((each.whole if isinstance(job, Command) else each.seconds for each in reference), None)
                timings.append(Timing(name, interface, size, feature.unit, found.seconds, found.peak_bytes, against))
                log.print(f"{name}, {size:,} {feature.unit}, {interface}: {found.seconds:.3g} s")
                reference = reference or [found] * feature.has_reference
    return Benchmark(timings, left_out)


def print_benchmark(result: Benchmark, output: Console) -> None:
    rows = table("feature", "input", "interface", "time", "against the first", "peak memory")
    for each in result.timings:
        ratio = "" if each.reference_seconds is None else f"{each.seconds / each.reference_seconds:.2f}×"
        size, memory = f"{each.size:,} {each.unit}", f"{each.peak_bytes / 1e6:,.0f} MB"
        rows.add_row(each.feature, size, each.interface, f"{each.seconds:.3g} s", ratio, memory)
    output.print(rows)
    output.print("A command's time includes its imports, and is held against a process that has its own.")
    if result.left_out:
        output.print("ONNX was left out, since the extra `onnx` is not installed.")
