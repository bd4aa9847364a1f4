"""A function for each `graphter-sweep` command. Ray, MLflow and torch are imported only once the input is accepted.

All take `storage`, the folder or s3:// URI that holds the sweeps. A `name` of None means the sweep that was run last.
They raise `graphter.InputError` for bad input, and `graphter.RunError` if the work fails.
"""

import sys
import time
from collections.abc import Callable, Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphter.cli.output import console
from graphter.cli.progress import terminal_reporter
from graphter.config.tree import ConfigLike, given_settings
from graphter.errors import MissingPluginError, RunError
from graphter.io.storage import Location, locate
from graphter.plugins.loading import Plugins, load_plugins
from sweeps.analysis.listing import Listing, listing_of
from sweeps.analysis.results import SweepResult
from sweeps.config.loading import SpecLike, load_spec
from sweeps.config.sections import checked_name
from sweeps.execution import ray_session
from sweeps.isolation import isolated
from sweeps.records import Sweep
from sweeps.records.claim import RENEWAL_SECONDS, ask_to_stop, live_claim
from sweeps.records.clock import Clock
from sweeps.tracking import syncing
from sweeps.tracking.addresses import with_working_address
from sweeps.tracking.store import Store, given_uri
from sweeps.tracking.ui import serve_ui

if TYPE_CHECKING:
    from sweeps.bench.suite import Benchmark
    from sweeps.comparing import HeadToHead
    from sweeps.estimate import Plan
    from sweeps.replay import Replay
    from sweeps.report.files import Report

Place = str | PathLike[str] | None
Settings = Mapping[str, Any] | None


@isolated
def run(
    spec: SpecLike = None, settings: Settings = None, *, storage: Place = None, retry_failed: bool = False
) -> SweepResult:
    """Run a sweep, or continue the one of that name, and register its best encoder in MLflow.

    >>> result = sweeps.run("quickstart", {"search.trials": 4}, storage="runs")
    >>> result.best.params, result.best.model_uri

    Args:
        spec: A preset's name, the path of a YAML file, or a mapping with what such a file would hold.
        settings: Further settings, nested or under dotted keys. Setting a searched key takes it out of the search.
        storage: By default, ./runs.
        retry_failed: Whether to resume the trials that failed, too.

    Raises:
        RunError: If no trial is complete at the end. Its `result` holds the trials.
    """
    clock = Clock()
    given_uri()
    ray_session.require_lasting_storage(None if storage is None else str(storage))
    folder = _folder(storage)
    checked = load_spec(spec, given_settings(settings), Sweep.specs_in(folder))
    from sweeps.driver import run_sweep

    result = _result(run_sweep(checked, folder, retry_failed, clock), just_synced=True)
    if result.best is None:
        first = next((trial for trial in result.trials if trial.error), None)
        if first is None:  # the trials of a warm start can set a bar that no new one clears
            raise RunError("Every trial was pruned. Raise search.trials.", result)
        raise RunError(f"Every trial failed. Trial {first.number}: {first.error}", result)
    return result


def load(name: str | None = None, *, storage: Place = None) -> SweepResult:
    """Read a sweep's result, while it runs or afterwards. This needs none of its plug-ins."""
    return _result(Sweep.find(_folder(storage), name))


def list_sweeps(*, storage: Place = None) -> Listing:
    """Describe each sweep of a storage in short."""
    return listing_of(_folder(storage), with_working_address)


def stop(name: str | None = None, *, storage: Place = None, wait: bool = True) -> SweepResult:
    """End a running sweep in good order, wherever its driver is: what is training is scored, and the best registered.

    Args:
        wait: Whether to return only once it has ended.
    """
    path = Sweep.find(_folder(storage), name).path
    is_running = ask_to_stop(path)
    said = "is stopping: it scores what it has, and registers the best" if is_running else "is not running"
    console(sys.stderr).print(f"Sweep {path.name} {said}.")
    while wait and live_claim(path):
        time.sleep(RENEWAL_SECONDS / 3)
    return _result(Sweep.open(path))


@isolated
def compare(first: str, second: str, *, storage: Place = None, plugins: Plugins = ()) -> "HeadToHead":
    """Hold the winners of two sweeps against each other, on the shapes that both were scored on.

    Each is named as a sweep of `storage`, or by the path or URI of its folder. Their data must be at hand.
    """
    load_plugins(plugins)
    places = (_folder(each, "NAME") if "/" in str(each) else _folder(storage) / each for each in (first, second))
    ours, theirs = (Sweep.find(place.parent, place.name) for place in places)
    from sweeps import comparing

    with terminal_reporter() as reporter:
        return comparing.compare(ours, theirs, reporter)


@isolated
def plan(spec: SpecLike = None, settings: Settings = None) -> "Plan":
    """Time a few real steps of a spec as `run` takes it, and estimate the sweep's time and memory."""
    clock, checked = Clock(), load_spec(spec, given_settings(settings))
    console(sys.stderr).print("Timing a few steps.")
    from sweeps import estimate

    with terminal_reporter() as reporter:
        return estimate.plan(checked, reporter, clock)


@isolated
def sync(name: str | None = None, *, storage: Place = None, plugins: Plugins = ()) -> syncing.SyncResult:
    """Fill in what MLflow is missing of a sweep. `plugins` are needed if its best model is not yet registered there."""
    load_plugins(plugins)
    result = syncing.sync(Sweep.find(folder := _folder(storage), name), Store.existing(folder))
    if result.missing_plugin:
        raise MissingPluginError(f"The runs are in MLflow, but the best model is not. {result.missing_plugin}")
    return result


@isolated
def write_report(
    name: str | None = None, *, storage: Place = None, out: Place = None, figures: Place = None
) -> "Report":
    """Write a sweep's report.html and trials.csv.

    Args:
        out: The folder for them. By default it is the sweep's, and then MLflow gets them too.
        figures: A folder for the plots as PDF.
    """
    sweep = Sweep.find(folder := _folder(storage), name)
    from sweeps.report import files

    store, place = None if out else Store.existing(folder), Path(out).absolute() if out else sweep.path

    def copy() -> bool:
        try:
            return bool(store and syncing.sync(sweep, store))
        except RunError as error:
            console(sys.stderr).print(f"The report is not in MLflow yet. {error}")
            return False

    is_reached = copy()  # first, for the winner's address
    written = files.write_report(sweep, place, Path(figures).absolute() if figures else None, _result(sweep))
    if is_reached:
        copy()
    return written


@isolated
def replay_searches(
    name: str | None = None,
    settings: Settings = None,
    *,
    storage: Place = None,
    times: int = 200,
    plugins: Plugins = (),
) -> "Replay":
    """Replay searches `times` times on a finished grid. `settings` may hold `search.rungs` and `search.grace_steps`."""
    load_plugins(plugins)
    sweep = Sweep.find(_folder(storage), name)
    from sweeps.replay import replay_grid

    with terminal_reporter() as reporter:
        return replay_grid(sweep, given_settings(settings), times, reporter)


@isolated
def promote(
    run_folder: str | PathLike[str], name: str, *, storage: Place = None, plugins: Plugins = ()
) -> syncing.Promotion:
    """Register the encoder of any trial or local run as `name`, and its predictor if it has a probe.

    Args:
        storage: Whose MLflow to use. By default it is the trial's, or that of ./runs.
    """
    name, folder = checked_name(name, "--name"), _folder(run_folder, "RUN_FOLDER")
    load_plugins(plugins)
    from sweeps.tracking.promotion import promote_run, promote_trial

    if held := Sweep.holding(folder):
        return promote_trial(*held, name, Store.existing(_folder(storage) if storage else held[0].path.parent))
    return promote_run(folder, name, Store.for_local_runs(_folder(storage)))


@isolated
def ui(
    name: str | None = None,
    *,
    storage: Place = None,
    port: int = 5000,
    plugins: Plugins = (),
    announce: Callable[[str], None] = print,
) -> None:
    """Bring MLflow up to date with the sweeps, and serve its UI on 127.0.0.1 until interrupted.

    Args:
        announce: Is given the address of the sweep's page, once that is served.
    """
    load_plugins(plugins)
    serve_ui(_folder(storage), name, port, announce, console(sys.stderr))


@isolated
def benchmark(
    config: ConfigLike = None, *, only: Collection[str] = (), scale: float = 1.0, seed: int = 0, storage: Place = None
) -> "Benchmark":
    """Time each feature through each of its interfaces, on a small input and a large one, with the peak memory.

    Args:
        config: Changes to the network and its clouds, which by default have 64 points.
        only: The features to time, if not all.
        scale: Multiplies the sizes of the large inputs.
        seed: Of the generated shapes.
        storage: Where proposals are timed, such as in S3. Their records are removed again.
    """
    from sweeps.bench.suite import run_benchmark

    return run_benchmark(config, only, scale, seed, _folder(storage) if storage else None, console(sys.stderr))


def _result(sweep: Sweep, just_synced: bool = False) -> SweepResult:
    if not (result := with_working_address(sweep, just_synced)).active:
        return result
    from sweeps.search.outlook import with_outlook  # it needs Optuna

    return with_outlook(sweep, result)


def _folder(storage: Place, argument: str = "--storage") -> Location:
    place = locate(storage or "runs", argument)
    return place.resolve() if isinstance(place, Path) else place
