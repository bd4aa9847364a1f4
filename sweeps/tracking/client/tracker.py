"""A sweep's copy in one MLflow store."""

import shlex
from contextlib import suppress

from graphter.errors import InputError
from sweeps.analysis.finals import Finals, finals_of, standings
from sweeps.config.spec import RANKME
from sweeps.records import Registration, Run, Survivor, Sweep, Trial
from sweeps.tracking.client.descriptions import describe_all
from sweeps.tracking.client.experiment import Experiment
from sweeps.tracking.client.models import Models
from sweeps.tracking.client.registry import register
from sweeps.tracking.client.runs import Runs
from sweeps.tracking.layout import view_state
from sweeps.tracking.model_entry import candidates_of, from_trial, winner_of
from sweeps.tracking.store import Store
from sweeps.tracking.views import can_be_promoted, views_of


class Tracker:
    """Copies one sweep's runs and models into one store."""

    def __init__(self, sweep: Sweep, store: Store) -> None:
        self._sweep, self._store = sweep, store
        self.experiment = Experiment(store, sweep.spec.name, sweep.id)
        self.runs = Runs(self.experiment)
        self.left_out: dict[str, str] = {}  # why a run that should have a logged model has none, by its title

    def lay_out(self, active: bool) -> None:
        with self._store.writing():
            self.experiment.save_view_state(view_state(self._sweep.id, self._sweep.spec, not active))

    def sync(self, active: bool) -> None:
        """Copy the runs. They get ranks only while no driver is `active`, since those keep changing."""
        sweep, store, trials = self._sweep, self._store, self._sweep.trials()
        finals, shell = finals_of(sweep, trials), f"MLFLOW_TRACKING_URI={shlex.quote(store.public_uri)} "
        views = list(views_of(sweep, trials, finals, active, "" if store.is_ours else shell))
        ranks = {trial.key: rank for rank, trial in enumerate(standings(trials, finals, sweep.spec.metric), 1)}
        self.lay_out(active)
        if verdicts := views[0].content().note:
            with store.writing():
                self.experiment.describe(verdicts)
        self.runs.sync(views, None if active else ranks)
        if not active:
            self.runs.retire_all_but({view.key for view in views})
            self.runs.restore_files(views)

    def register_best(self) -> Registration | None:
        """Register the best encoder and its predictor, and log the models to choose from. Call it after `sync`."""
        sweep, trials = self._sweep, self._sweep.trials()
        finals = finals_of(sweep, trials)
        if sweep.spec.metric == RANKME or (best := winner_of(sweep, trials, finals)) is None:
            return None
        with self._store.writing():
            models = Models(self.experiment, self.runs)
            try:
                registration = self._register(models, best, finals)
                self._log_others(models, trials, finals)
            finally:
                self.experiment.save_marks()
            describe_all(self.experiment, models)
        return registration

    def _register(self, models: Models, best: Run, finals: Finals) -> Registration:
        name, entry = self._sweep.spec.model_name, from_trial(self._sweep, best, finals)
        addresses = register(self.experiment, models, name, entry)
        promote = shlex.join(["graphter-sweep", "promote", str(self._sweep.folder(best)), "--name", name])
        what = "version" if self.experiment.had("version", name, entry.origin) else "run or logged model"
        cause = f"its {what} was deleted there. `{promote}` registers it again"
        registration = Registration(
            trial=best.number or 0,
            seed=best.seed,
            epoch=best.scores[-1].epoch,
            steps=best.scores[-1].steps,
            survivor=isinstance(best, Survivor),
            tracking_uri=self._store.public_uri,
            unregistered=None if addresses.model_uri else self.deletion or cause,
            **addresses._asdict(),
        )
        if self._should_record(registration, best):
            with suppress(OSError):  # the sweep may be read-only here
                self._sweep.write_registration(registration)
        return registration

    @property
    def deletion(self) -> str | None:
        """What to say if a person has deleted the sweep's experiment."""
        restore = f"mlflow experiments restore --experiment-id {self.experiment.id}"
        return f"its experiment was deleted there. `{restore}` brings it back" if self.experiment.is_deleted else None

    def _log_others(self, models: Models, trials: list[Trial], finals: Finals) -> None:
        """Log the candidates' models, and look after those that other runs got earlier."""
        sweep, origins = self._sweep, {model.tags["origin"] for model in models.all()}
        keys = {origin.partition("/")[2].partition("@")[0] for origin in origins}
        runs = [*trials, *(run for each in finals.finalists for run in each.runs)]
        candidates = {run.key: run for run in candidates_of(sweep, trials, finals)}
        for run in (candidates | {run.key: run for run in runs if run.key in keys and can_be_promoted(run)}).values():
            try:
                entry = from_trial(sweep, run, finals)
                for kind in entry.kinds if run.key in candidates or entry.origin in origins else ():
                    models.logged(entry, kind)
            except (InputError, FileNotFoundError) as error:
                self.left_out[run.title] = str(error)

    def _should_record(self, new: Registration, best: Run) -> bool:
        """Tell whether to replace the sweep's record, which should name a server rather than one person's copy."""
        old = self._sweep.registration()
        if old is None or not old.is_of(best):
            return True
        return old != new and (old.tracking_uri.startswith("sqlite:") or not new.tracking_uri.startswith("sqlite:"))
