"""When MLflow's copy of a sweep is brought up to date, and what happens when that fails."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from rich.console import Console

from graphter.errors import InputError, RunError
from sweeps.records import Sweep
from sweeps.records.claim import live_claim
from sweeps.tracking.store import Store, without_credentials

if TYPE_CHECKING:
    from sweeps.tracking.client.tracker import Tracker


class Mirror:
    """A driver's copy. Its failures are reported, and never end or hold up the trials."""

    def __init__(self, sweep: Sweep, store: Store, output: Console) -> None:
        self._sweep, self._store, self._output = sweep, store, output
        self._tracker: Tracker | None = None
        self._failing = False

    def update(self) -> None:
        self._copy(active=True, register=False)

    def close(self, register: bool) -> bool:
        """Whether it worked."""
        self._copy(active=False, register=register)
        return not self._failing

    def _copy(self, active: bool, register: bool) -> None:
        from sweeps.tracking.client.tracker import Tracker  # MLflow takes seconds to import

        try:
            self._tracker = self._tracker or Tracker(self._sweep, self._store)
            self._tracker.sync(active)
            if register:
                self._tracker.register_best()
        except Exception as error:
            if not self._failing or not active:
                self._output.print(
                    f"MLflow at {self._store.public_uri} is not up to date: {_reason(error)}\n"
                    "The sweep's folder has everything, and `graphter-sweep sync` fills MLflow in later."
                )
            self._tracker, self._failing = None, True  # a call may have half worked, so look afresh
        else:
            if self._failing:
                self._output.print(f"MLflow at {self._store.public_uri} is up to date again.")
            self._failing = False


def sync(sweep: Sweep, store: Store) -> dict[str, Any]:
    """Fill in `store` from outside the driver. A live driver that writes to the same store is left to do it."""
    from sweeps.tracking.client.tracker import Tracker

    claim, registration = live_claim(sweep.path), None
    left_to_driver = claim is not None and claim.tracking == store.identity
    with plain_errors(store):
        tracker = Tracker(sweep, store)
        if not left_to_driver:
            tracker.sync(active=claim is not None)
            registration = tracker.register_best()
    return {
        "name": sweep.spec.name,
        "experiment_id": tracker.runs.experiment_id,
        "active": claim is not None,
        "left_to_driver": left_to_driver,
        "model_uri": registration and registration.model_uri,
    }


def trials_known(sweep: Sweep, store: Store) -> int:
    """One more than the highest trial number in MLflow's copy, or 0 if that cannot be had."""
    from sweeps.tracking.client.tracker import Tracker

    with suppress(RunError), plain_errors(store):
        numbers = (key.removeprefix("trials/") for key in Tracker(sweep, store).runs.keys())  # noqa: SIM118
        return max((int(number) + 1 for number in numbers if number.isdecimal()), default=0)
    return 0


@contextmanager
def plain_errors(store: Store) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise RunError(f"MLflow at {store.public_uri} failed: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    return without_credentials(str(error)).strip().partition("\n")[0][:200]
