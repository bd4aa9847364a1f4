"""A sweep's copy in one MLflow store."""

from contextlib import suppress

from sweeps.config.spec import RANKME
from sweeps.records import Registration, Run, Survivor, Sweep
from sweeps.tracking.client.registry import register
from sweeps.tracking.client.runs import Runs
from sweeps.tracking.model_entry import best_of
from sweeps.tracking.store import Store
from sweeps.tracking.views import table_layout, views_of


class Tracker:
    """Copies one sweep's runs and its best model into one store."""

    def __init__(self, sweep: Sweep, store: Store) -> None:
        self._sweep, self._store = sweep, store
        self.runs = Runs(store, sweep.spec.name, sweep.id)
        self.runs.save_layout(table_layout(sweep.id, sweep.spec.metric, sweep.spec.space))

    def sync(self, active: bool) -> None:
        views = list(views_of(self._sweep, active))
        self.runs.sync(views)
        if not active:
            self.runs.retire_all_but({view.key for view in views})

    def register_best(self) -> Registration | None:
        """Register the best encoder and its predictor, unless they are already. Call it after `sync`."""
        if self._sweep.spec.metric == RANKME or (found := best_of(self._sweep)) is None:
            return None
        best, entry = found
        with self._store.writing():
            model_uri, predictor_uri = register(self.runs, self._sweep.spec.model_name, entry)
        registration = Registration(
            trial=best.number or 0,
            seed=best.seed,
            epoch=best.scores[-1].epoch,
            steps=best.scores[-1].steps,
            survivor=isinstance(best, Survivor),
            model_uri=model_uri,
            predictor_uri=predictor_uri,
            tracking_uri=self._store.public_uri,
        )
        if self._should_record(registration, best):
            with suppress(OSError):  # the sweep may be read-only here
                self._sweep.write_registration(registration)
        return registration

    def _should_record(self, new: Registration, best: Run) -> bool:
        """Tell whether to replace the sweep's record, which should name a server rather than one person's copy."""
        old = self._sweep.registration()
        if old is None or not old.is_of(best):
            return True
        return old != new and (old.tracking_uri.startswith("sqlite:") or not new.tracking_uri.startswith("sqlite:"))
