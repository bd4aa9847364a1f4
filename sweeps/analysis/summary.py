"""Reading a sweep's result from its records."""

from collections.abc import Sequence
from dataclasses import replace

from graphter.io.history import read_history
from sweeps.analysis import paper
from sweeps.analysis.costs import cost_of
from sweeps.analysis.finals import finals_of, first_error, joint_state, standings
from sweeps.analysis.findings import how_scored, what_was_decided
from sweeps.analysis.ranking import baseline_of, best_trial, survivor_in
from sweeps.analysis.results import Best, SweepResult, TimeSpent, TrialResult
from sweeps.analysis.verdicts import comparisons_of, curve_of, measured, verdicts_of
from sweeps.records import Run, Survivor, SurvivorBaseline, Sweep
from sweeps.records.claim import live_claim
from sweeps.records.clock import STAGES, read_stages
from sweeps.records.registration import ADDRESSES


def summarise(sweep: Sweep) -> SweepResult:
    """Read all that the sweep has found so far."""
    spec, trials = sweep.spec, sweep.trials()
    finals, best, baseline = finals_of(sweep, trials), None, None
    survivor = survivor_in(trials)  # once it is complete, it is the best trial
    if finals.winner and not spec.survivor:
        winner = _over_seeds(sweep, finals.winner.runs, finals.tests)
        winner = replace(winner, error=first_error([*finals.tests, *finals.untrained]))
        best = _as_best(sweep, finals.winner.runs[0], winner)
        baseline = _over_seeds(sweep, finals.untrained, finals.untrained)
    elif leader := best_trial(trials, spec.metric):
        best = _as_best(sweep, leader, _of_one(sweep, leader))
        baseline = _of_one(sweep, untrained) if (untrained := baseline_of(sweep, leader)) else None
    results = [_of_one(sweep, trial) for trial in trials]
    return SweepResult(
        name=spec.name,
        folder=sweep.path,
        active=live_claim(sweep.path) is not None,
        metric=spec.metric,
        repeats=spec.repeats,
        folds=sweep.search_folds,
        notes=what_was_decided(sweep, trials, finals) | how_scored(sweep),
        trials=results,
        costs={trial.number: result.cost for trial, result in zip(trials, results, strict=True)},
        ranking=[trial.number for trial in standings(trials, finals, spec.metric)],
        best=best,
        baseline=baseline,
        finalists=[_over_seeds(sweep, finalist.runs) for finalist in finals.finalists],
        verdicts=verdicts_of(sweep, finals, survivor),
        curve=curve_of(sweep, finals),
        comparisons=comparisons_of(sweep, finals),
        time=_time_spent(sweep, survivor),
        survivor=survivor.number if survivor else None,
        paper=paper.compare(sweep, trials) if spec.paper else None,
        spec=spec,
        records=trials,
    )


def _time_spent(sweep: Sweep, survivor: Survivor | None) -> TimeSpent:
    stages = read_stages(sweep.path)
    if survivor and survivor.state == "complete" and "stretch" in stages:  # the driver's clock sees one run
        head = min(stages["stretch"], survivor.scores[-1].probe_seconds or 0)
        stages |= {"stretch": stages["stretch"] - head, "head": head}
    in_order = {stage: stages[stage] for stage in STAGES if stage in stages}
    return TimeSpent(sweep.spec.budget, sum(stages.values()), in_order)


def _of_one(sweep: Sweep, run: Run) -> TrialResult:
    epochs, history = 0, []
    if run.pretrains and not sweep.spec.encoder:
        history = read_history(sweep.folder(run))
        epochs = max([0, *(int(row["epoch"]) for row in history), *(score.epoch for score in run.scores)])
    intervals = run.intervals
    if isinstance(run, Survivor | SurvivorBaseline) and run.state == "complete" and sweep.spec.labelled:
        intervals = measured(sweep, **{split: [run] for split in sweep.shape_scores(run)})[1]
    return TrialResult(
        number=run.number,
        params=run.params,
        state=run.state,
        epochs=epochs,
        metrics=run.metrics,
        intervals=intervals,
        error=run.error,
        steps=(run.scores[-1].steps or None) if run.scores else None,
        cut=run.cut,
        cost=cost_of(run, history),
    )


def _over_seeds(sweep: Sweep, validated: Sequence[Run], tested: Sequence[Run] = ()) -> TrialResult:
    metrics, intervals = measured(sweep, val=validated, test=tested)
    return replace(
        _of_one(sweep, validated[0]),
        state=joint_state(validated),
        metrics=metrics,
        intervals=intervals,
        error=first_error(validated),
        seeds=[run.seed for run in validated],
    )


def _as_best(sweep: Sweep, run: Run, scores: TrialResult) -> Best:
    registered = sweep.registration()
    if registered and not registered.is_of(run):
        registered = None
    return Best(
        **vars(scores),
        encoder=sweep.encoder_file(run),
        model=sweep.model_file(run) if sweep.spec.probes else None,
        **(registered.addresses() if registered else dict.fromkeys(ADDRESSES)),
    )
