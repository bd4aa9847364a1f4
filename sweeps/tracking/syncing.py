"""When MLflow's copy of a sweep is brought up to date, and what happens when that fails."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich.console import Console

from graphter.errors import InputError, MissingPluginError, RunError
from graphter.io.results import optional
from sweeps.credentials import without_credentials
from sweeps.records import Sweep
from sweeps.records.claim import live_claim
from sweeps.tracking.store import Store

if TYPE_CHECKING:
    from sweeps.tracking.client.tracker import Tracker

_KEPT_CHARACTERS = 1000
_AFTER_A_DELETION = ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST")  # by a person, which a fresh look shows


@dataclass(frozen=True)
class SyncResult:
    """Where MLflow has a sweep."""

    name: str
    experiment_id: str
    active: bool  # whether a driver is working on the sweep
    left_to_driver: bool  # whether that driver writes to this store, so that nothing was done
    model_uri: str | None
    tracking_uri: str
    missing_plugin: str | None = optional()  # why the runs were copied, but the best model was not registered
    unregistered: str | None = optional()  # why there is no `model_uri`, if a person deleted something
    deleted: str | None = optional()  # if that was the whole experiment
    left_out: dict[str, str] | None = optional()  # why a finalist or one of the best trials has no model, by its title


@dataclass(frozen=True)
class Promotion:
    """Where MLflow has a model that was promoted."""

    name: str
    model_uri: str
    predictor_uri: str | None
    tracking_uri: str


class LiveSync:
    """Keeps MLflow up to date from within a driver. Its failures are reported, and never end or hold up the trials."""

    def __init__(self, sweep: Sweep, store: Store, output: Console) -> None:
        self._sweep, self._store, self._output = sweep, store, output
        self._tracker: Tracker | None = None
        self._failing = False

    def update(self) -> None:
        self._copy(active=True, register=False)

    def close(self, register: bool) -> bool:
        """Copy the sweep once more, perhaps register its best model, and tell whether that worked."""
        self._copy(active=False, register=register)
        return not self._failing

    def _copy(self, active: bool, register: bool) -> None:
        from sweeps.tracking.client.tracker import Tracker  # MLflow takes seconds to import

        def copy(tracker: Tracker) -> Tracker:
            tracker.sync(active)
            if register:
                tracker.register_best()
            return tracker

        try:
            try:
                self._tracker = copy(self._tracker or Tracker(self._sweep, self._store))
            except Exception as error:
                if getattr(error, "error_code", None) not in _AFTER_A_DELETION:
                    raise
                self._tracker = copy(Tracker(self._sweep, self._store))
        except Exception as error:
            if not self._failing or not active:
                self._output.print(
                    f"MLflow at {self._store.public_uri} is not up to date: {reason(error, self._store)}\n"
                    "The sweep's folder has everything, and `graphter-sweep sync` fills MLflow in later."
                )
            self._tracker, self._failing = None, True  # a call may have half worked, so look afresh
        else:
            if self._failing:
                self._output.print(f"MLflow at {self._store.public_uri} is up to date again.")
            self._failing = False


def sync(sweep: Sweep, store: Store) -> SyncResult:
    """Fill in `store` from outside the driver. A live driver that writes to the same store is left to do it."""
    from sweeps.tracking.client.tracker import Tracker

    claim, registration, missing = live_claim(sweep.path), None, None
    left_to_driver = claim is not None and claim.tracking == store.identity
    with plain_errors(store):
        tracker = Tracker(sweep, store)
        if left_to_driver:
            tracker.lay_out(active=True)  # `ui` may come before the driver's first copy
        else:
            tracker.sync(active=claim is not None)
            try:
                registration = tracker.register_best()
            except MissingPluginError as error:
                missing = str(error)
    return SyncResult(
        name=sweep.spec.name,
        experiment_id=tracker.experiment.id,
        active=claim is not None,
        left_to_driver=left_to_driver,
        model_uri=registration.model_uri if registration else None,
        tracking_uri=store.public_uri,
        missing_plugin=missing,
        unregistered=registration.unregistered if registration else None,
        deleted=tracker.deletion,
        left_out=tracker.left_out or None,
    )


def trials_known(sweep: Sweep, store: Store) -> int:
    """Return one more than the highest trial number in MLflow's copy, or 0 if that cannot be had."""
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
        raise RunError(f"MLflow at {store.public_uri} failed: {reason(error, store)}") from None


def reason(error: Exception, store: Store) -> str:
    """Give an error's whole text in one line. Only a very long one loses its middle, since the cause comes last."""
    text = " ".join(without_credentials(str(error)).split())
    if "out-of-date database schema" in text:
        upgrade = shlex.join(["mlflow", "db", "upgrade", store.public_uri])
        return f"its database is from another version of MLflow. If that was older, back it up and run: {upgrade}"
    return text if len(text) <= 2 * _KEPT_CHARACTERS else f"{text[:_KEPT_CHARACTERS]} … {text[-_KEPT_CHARACTERS:]}"
