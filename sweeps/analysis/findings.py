"""A sweep's result in sentences, for the terminal, the report and MLflow."""

from graphter.config.durations import duration
from graphter.io.results import metric_as_text
from sweeps.analysis.finals import Finals
from sweeps.analysis.ranking import survivor_in
from sweeps.analysis.results import ComparisonResult, SweepResult, TimeSpent, TrialResult, Verdict
from sweeps.config.space import setting
from sweeps.config.spec import RANKME
from sweeps.records import Run, State, Sweep, Trial
from sweeps.records.clock import STAGES

COMPARISON_COLUMNS = ("probe", "untrained", "pretrained", "gain", "verdict")
COMPARISON_NOTE = (
    "On test, ± a 95% interval over seeds and shapes. Finetuning an untrained encoder is supervised learning."
)


def findings(result: SweepResult) -> dict[str, str]:
    """Say which setting is best and by how much, in sentences by their labels."""
    best, baseline, metric = result.best, result.baseline, result.metric
    if best is None:
        return {"Best": "no trial is complete yet"}
    if best.seeds or best.number == result.survivor:
        return on_the_winner(result) | _errors(best) | result.notes
    untrained = (baseline and baseline.error) or "not measured yet"
    if baseline and baseline.state == "complete":
        gain = 100 * (best.metrics[metric] - baseline.metrics[metric])
        caution = "; the best of several trials is optimistic" if len(result.trials) > 1 else ""
        comparison = "" if metric == RANKME else f"  (pretraining: {gain:+.2f} points{caution})"
        untrained = with_interval(baseline, metric) + comparison
    return {
        "Best": f"{with_interval(best, metric)}  trial {best.number}  {setting(best.params)}".strip(),
        "Untrained": untrained,
        **_errors(best),
        **result.notes,
    }


def headline(result: SweepResult) -> str:
    """Give the verdicts in one line."""
    assert result.best
    best, verdicts, on_test = result.best, result.verdicts, result.metric.replace("val/", "test/")
    metric, split = (on_test, "test") if on_test in best.metrics else (result.metric, "validation")
    score = f", with {with_interval(best, metric)} on {split}" if metric in best.metrics else ""
    others = [(verdicts.runner_up, "the runner-up"), (verdicts.untrained, "an untrained encoder")]
    told = ", and ".join(f"{relation(verdict.verdict)} {other}" for verdict, other in others if verdict)
    return f"Trial {best.number} is the best{score}." + (f" It {told}." if told else " It has no verdict yet.")


def _errors(best: TrialResult) -> dict[str, str]:
    splits = {"test/mae": "test", "val/mae": "validation"}
    found = [
        f"{as_text(name, best.metrics[name])} on {split}" for name, split in splits.items() if name in best.metrics
    ]
    return {"MAE": f"{' and '.join(found)}, as the mean absolute error. The scores are R²"} if found else {}


def on_the_winner(result: SweepResult) -> dict[str, str]:
    """Say what the finals or the survivor found, in sentences by their labels. There are none until they have."""
    winner, metric, on_test = result.best, result.metric, result.metric.replace("val/", "test/")
    if winner and winner.number == result.survivor:
        return _on_the_survivor(result, winner)
    if not (winner and winner.seeds and result.baseline):
        return {}
    lines = {"Winner": f"trial {winner.number}  {setting(winner.params)}".strip()}
    if verdict := result.verdicts.runner_up:
        lines["Runner-up"] = _against(verdict, f"trial {verdict.trial}", "validation")
    if verdict := result.verdicts.untrained:
        lines["Untrained"] = _against(verdict, "an untrained encoder", "test")
        lines["Test"] = f"{with_interval(winner, on_test)}; untrained {with_interval(result.baseline, on_test)}"
    else:
        lines["Test"] = f"failed. {winner.error}" if winner.error else "not measured yet"
    mean = f"{with_interval(winner, metric)} over {len(winner.seeds)} seeds"
    return lines | {"Validation": f"{mean}; optimistic, since it chose the winner"}


def _on_the_survivor(result: SweepResult, model: TrialResult) -> dict[str, str]:
    steps = f" and {model.steps:,} step{'s' * (model.steps > 1)}" if model.steps else ""
    length = f"{model.epochs:,} epoch{'s' * (model.epochs != 1)}{steps}"
    lines = {"Winner": f"trial {model.number}, after {length}: {setting(model.params)}".removesuffix(": ")}
    if not result.spec.labelled:
        return lines
    baseline, on_test = result.baseline, result.metric.replace("val/", "test/")

    def beside_untrained(metric: str) -> str:
        untrained = baseline and (f"failed. {baseline.error}" if baseline.error else with_interval(baseline, metric))
        return f"{with_interval(model, metric)}; untrained {untrained}"

    if verdict := result.verdicts.runner_up:
        lines["Runner-up"] = _against(verdict, f"trial {verdict.trial}", "validation")
    if verdict := result.verdicts.untrained:
        split = "test" if verdict.metric == on_test else "validation"
        lines["Untrained"] = _against(verdict, "an untrained encoder", split)
    lines["Test"] = beside_untrained(on_test) if on_test in model.metrics else "the data has no test split"
    return lines | {"Validation": f"{beside_untrained(result.metric)}. A ± covers the shapes, and not other seeds"}


def what_was_decided(sweep: Sweep, trials: list[Trial], finals: Finals) -> dict[str, str]:
    """Say what `auto` chose and what there was no time for, in sentences by their labels."""
    notes, survivor = dict(sweep.spec.reasons), survivor_in(trials)
    if survivor and survivor.reason:
        notes["Survivor"] = f"trial {survivor.number} of {len(trials)} was trained on, since {survivor.reason}"
    if cut := [run for run in finals.runs if run.cut]:
        whole = sum(each.state == "complete" for each in finals.finalists)
        cause = "the sweep was stopped" if cut[0].cut == "stop" else "search.time_budget had no room for them"
        notes["Finals"] = (
            f"{len(cut)} of their {len(finals.runs)} runs were cut, since {cause}. "
            f"{whole} of {len(finals.finalists)} finalists had all their seeds"
        )
    if any(run.cut == "stop" for run in (*trials, *finals.runs)):
        notes["Stopped"] = "on request, with what there was. The command that started the sweep continues it"
    elif not survivor and (short := sum(trial.cut is not None for trial in trials)):
        notes["Cut"] = f"search.time_budget ended {short} trial{'s' * (short > 1)} early. A larger one goes on"
    return notes


def time_account(spent: TimeSpent) -> list[tuple[str, str, str]]:
    """Return a row for each stage and one for the whole: its name, its time, and its share."""
    whole = spent.budget or spent.seconds
    rows = [(STAGES[stage], seconds) for stage, seconds in spent.stages.items() if seconds >= 0.05]
    rows.append((f"in all, of {duration(whole)}" if spent.budget else "in all", spent.seconds))
    return [(name, duration(seconds), f"{seconds / whole:.0%}") for name, seconds in rows]


def comparison_cells(row: ComparisonResult) -> list[str]:
    """Return the texts that stand under `COMPARISON_COLUMNS`."""
    probe = setting(row.probe) + (", then linear" if row.then_linear else "")
    if not (row.untrained and row.pretrained and row.gain):
        return [probe, "-", "-", "-", f"failed. {row.error}" if row.error else shown_progress(row.state)]
    return [probe, percent(*row.untrained), percent(*row.pretrained), points(*row.gain), row.gain.verdict]


def shown_progress(state: State) -> str:
    """Name the state of a part of the finals."""
    return {"running": "to come", "paused": "cut"}.get(state, state)


def percent(mean: float, interval: float) -> str:
    return f"{mean:.2%} ±{100 * interval:.2f}"


def points(mean: float, interval: float) -> str:
    return f"{100 * mean:+.2f} ±{100 * interval:.2f}"


def with_interval(scored: TrialResult | Run, metric: str) -> str:
    value, interval = scored.metrics.get(metric), scored.intervals.get(metric)
    if value is None:
        return "-"
    return as_text(metric, value) + ("" if interval is None else f" ±{as_text(metric, interval).rstrip('%')}")


def as_text(metric: str, value: float) -> str:
    return f"{value:.2f}" if metric == RANKME else metric_as_text(metric, value)


def how_scored(sweep: Sweep) -> dict[str, str]:
    """Say what is unusual about the sweep's scores, in sentences by their labels."""
    spec, notes = sweep.spec, {}
    if not spec.labelled:
        return {}
    if not spec.probes:
        return {
            "Heuristic": "RankMe prefers the worst encoders, so do not rely on this ranking. The sweep runs no further"
        }
    if sweep.search_folds > 1:
        notes["Scores"] = f"from {sweep.search_folds}-fold cross-validation on all labelled shapes outside test"
    elif spec.survivor and (folds := sweep.data.get("survivor_folds", 1)) > 1:
        notes["Scores"] = (
            f"the survivor's head is fitted on all labelled shapes outside test, and validated in {folds} folds"
        )
    if spec.imbalanced and not (spec.search and spec.search.metric):
        notes["Metric"] = f"{spec.measure}, the mean over classes, since one class holds most of the shapes"
    return notes | sweep.data.get("notes", {})


def _against(verdict: Verdict, other: str, split: str) -> str:
    gap = points(verdict.difference, verdict.interval)
    return f"the winner {relation(verdict.verdict)} {other} ({gap} points on {split})"


def relation(verdict: str) -> str:
    """Return the words that stand between the two sides of a verdict."""
    return {"better": "is better than", "worse": "is worse than"}.get(verdict, "cannot be told apart from")
