"""A model on its way into the registry, with all that is known about it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from graphter.config.settings import flat
from graphter.config.tree import as_probed
from graphter.errors import MissingPluginError
from graphter.io.storage import Location
from sweeps.analysis.finals import Finals, finals_of
from sweeps.analysis.findings import as_text, how_scored, on_the_winner, with_interval
from sweeps.analysis.ranking import RUNNERS_UP, baseline_of, best_trial, ranked
from sweeps.analysis.summary import summarise
from sweeps.config.space import setting
from sweeps.records import FinalistRun, Run, Survivor, Sweep, Trial

ENCODER, PREDICTOR = "encoder", "predictor"
_MEASURE_KEYS = (
    *(f"data.{key}" for key in ("points", "limit", "val_fraction")),
    *(f"probe.{key}" for key in ("kind", "c", "epochs", "batch_size", "lr", "label_fraction", "recalibrate")),
)


@dataclass(frozen=True, kw_only=True)
class ModelEntry:
    """An encoder to register, with its probe, its score and the sentences for its card."""

    owner: str  # the id of its sweep, or the fingerprint of a local run
    key: str  # of its MLflow run
    position: str | None = None  # if that run can be trained on, and so give several models
    title: str
    label: str  # the start of its logged models' names
    listed_under: str  # the key of the run whose row shows it: for a finalist, that of its trial
    encoder: Location
    model: Location | None  # the encoder with its probe
    settings: Mapping[str, Any]  # under dotted keys
    data: str  # the fingerprint
    classes: list[str]
    findings: dict[str, str]  # sentences for its card, by label
    score: float | None = None  # on validation
    measure: str = ""  # equal for scores that can be compared
    extra_tags: dict[str, str] = field(default_factory=dict)

    @property
    def origin(self) -> str:
        return f"{self.owner}/{self.key}" + (f"@{self.position}" if self.position else "")

    @property
    def kinds(self) -> list[str]:
        return [ENCODER, PREDICTOR] if self.model else [ENCODER]

    def file(self, kind: str) -> Location:
        return self.model if kind == PREDICTOR and self.model else self.encoder

    @property
    def tags(self) -> dict[str, str]:
        scored = {} if self.score is None else {"score": repr(self.score), "measure": self.measure}
        return {"origin": self.origin, **scored, **self.extra_tags}


def winner_of(sweep: Sweep, trials: list[Trial], finals: Finals) -> Run | None:
    """Return the survivor, else the winner of the finals, or until there is one of those, the best trial."""
    return finals.winner.runs[0] if finals.winner and not sweep.spec.survivor else best_trial(trials, sweep.spec.metric)


def candidates_of(sweep: Sweep, trials: list[Trial], finals: Finals) -> list[Run]:
    """List the runs that a person can choose a model from: each finalist's first seed, and the best trials."""
    complete = [trial for trial in ranked(trials, sweep.spec.metric) if trial.state == "complete"]
    return [*(each.runs[0] for each in finals.finalists if each.state == "complete"), *complete[:RUNNERS_UP]]


def from_trial(sweep: Sweep, trial: Run, finals: Finals | None = None) -> ModelEntry:
    """Describe a run's model. Raises MissingPluginError if a loaded plug-in is not the one that it was trained with."""
    if changes := sweep.changed_inputs(sweep.inputs | sweep.spec.plugin_digests()):
        raise MissingPluginError(f"Since sweep {sweep.spec.name} ran, {changes}. Give --plugin the file as it was.")
    spec, finals = sweep.spec, finals or finals_of(sweep, sweep.trials())
    title, config = f"{trial.title} of sweep {spec.name}", spec.config(trial.params, trial.seed, trial.probe)
    last, score = trial.scores[-1], trial.metrics.get(spec.metric)
    position = last.position if spec.can_train_on or trial.cut else None
    if isinstance(trial, Survivor):
        result, position = summarise(sweep), f"{last.position}/final"
        findings = on_the_winner(result) | result.notes
        tags, measured = {"finals": digest(("survivor", trial.probe))}, spec.config()
    elif finals.winner and spec.finalists and not spec.survivor and trial == finals.winner.runs[0]:
        findings, score = on_the_winner(summarise(sweep)), finals.winner.mean(spec.metric)
        # A winner compares with the single trials of its own search, whatever its probe.
        tags, measured = {"finals": digest(spec.finalists.probe)}, spec.config()
    else:
        title = f"{title}  {setting(trial.params)}".strip()
        findings, tags, measured = _findings_of_one_run(sweep, trial), {}, config
        if (own := next((each for each in finals.finalists if trial in each.runs), None)) and own.state == "complete":
            findings["Finals"] = f"{as_text(spec.metric, own.mean(spec.metric))} over {len(own.runs)} seeds"
    model = sweep.model_file(trial)
    # The search chose among these values, so they belong to the model and not to how it was measured.
    chosen = dict.fromkeys([*spec.space, *["data.points"] * ("probe.points" in spec.space)], "searched")
    measure = flat(as_probed(measured).model_dump()) | chosen
    return ModelEntry(
        owner=sweep.id,
        key=trial.key,
        position=position,
        title=title,
        label=f"{'finalist' if isinstance(trial, FinalistRun) else 'trial'}-{trial.number}-",
        listed_under=Trial(number=trial.number or 0, params={}).key,
        encoder=sweep.encoder_file(trial),
        model=model if model.is_file() else None,
        settings=flat(as_probed(config).model_dump()),
        data=sweep.inputs["data"],
        classes=sweep.data.get("classes", []),
        findings=findings,
        score=score,
        measure=measure_of(spec.metric, measure, sweep.inputs["data"], sweep.search_folds),
        extra_tags=tags,
    )


def _findings_of_one_run(sweep: Sweep, trial: Run) -> dict[str, str]:
    spec = sweep.spec
    findings = {
        "Validation": f"{with_interval(trial, spec.metric)} ({spec.measure}); optimistic if it was picked for it"
    }
    if isinstance(trial, Trial) and (baseline := baseline_of(sweep, trial)) and baseline.metrics:
        findings["Untrained"] = f"{as_text(spec.metric, baseline.metrics[spec.metric])} on validation"
    return findings | how_scored(sweep)


def measure_of(metric: str, settings: Mapping[str, Any], data: str, folds: int) -> str:
    """Return a text that is equal for scores that compare. Registered models hold it, so it must never change."""
    shared = {key: settings[key] for key in _MEASURE_KEYS} | ({"probe.folds": folds} if folds > 1 else {})
    shared |= {"probe.balance": True} if settings.get("probe.balance") is True else {}
    return digest((metric, sorted({**shared, "data.source": data}.items())))


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
