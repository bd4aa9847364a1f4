"""`graphter-sweep list`: a line for each sweep of a storage."""

from collections.abc import Callable
from dataclasses import dataclass

from graphter.errors import InputError
from graphter.io.storage import Location
from sweeps.analysis.results import SweepResult
from sweeps.records import Sweep, sweeps_in


@dataclass(frozen=True, kw_only=True)
class Listed:
    """One sweep in short. If it cannot be read, it has only its name, its state and the `error`."""

    name: str
    state: str  # running, stopped, complete, failed or unreadable
    source: str | None = None
    trials: int = 0
    metric: str | None = None
    val: float | None = None  # the winner's score
    test: float | None = None
    seconds: float = 0.0
    model_uri: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Listing:
    """The sweeps of a storage, from the one that was run last."""

    storage: Location
    sweeps: list[Listed]


def listing_of(storage: Location, summarise: Callable[[Sweep], SweepResult]) -> Listing:
    return Listing(storage, [_listed(path, summarise) for path in reversed(sweeps_in(storage))])


def _listed(path: Location, summarise: Callable[[Sweep], SweepResult]) -> Listed:
    try:
        result = summarise(Sweep.open(path))
    except (InputError, OSError) as error:
        return Listed(name=path.name, state="unreadable", error=str(error))
    best, runs = result.best, [*result.trials, *result.finalists, *filter(None, [result.baseline])]
    unfinished = not runs or any(run.state == "running" or run.cut == "stop" for run in runs)
    unfinished = unfinished or (best is None and any(run.state == "paused" for run in runs))
    metrics = best.metrics if best else {}
    return Listed(
        name=result.name,
        state="running" if result.active else "stopped" if unfinished else "complete" if best else "failed",
        source=result.spec.fixed["data.source"],
        trials=len(result.trials),
        metric=result.spec.measure,
        val=metrics.get(result.metric),
        test=metrics.get(f"test/{result.spec.measure}"),
        seconds=result.time.seconds,
        model_uri=best.model_uri if best else None,
    )
