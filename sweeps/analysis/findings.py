"""A sweep's result in sentences, for the terminal, the report and MLflow."""

from sweeps.analysis.results import ComparisonResult, SweepResult, TrialResult, Verdict
from sweeps.config.space import setting
from sweeps.config.spec import RANKME
from sweeps.records import Run, Sweep

COMPARISON_COLUMNS = ("probe", "untrained", "pretrained", "gain", "verdict")
COMPARISON_NOTE = (
    "On test, ± a 95% interval over seeds and shapes. Finetuning an untrained encoder is supervised learning."
)


def findings(result: SweepResult) -> dict[str, str]:
    """Say which setting is best and by how much, in sentences by their labels."""
    best, baseline, metric = result.best, result.baseline, result.metric
    if best is None:
        return {"Best": "no trial is complete yet"}
    if best.seeds:
        return on_the_winner(result) | result.notes
    untrained = (baseline and baseline.error) or "not measured yet"
    if baseline and baseline.state == "complete":
        gain = 100 * (best.metrics[metric] - baseline.metrics[metric])
        caution = "; the best of several trials is optimistic" if len(result.trials) > 1 else ""
        comparison = "" if metric == RANKME else f"  (pretraining: {gain:+.2f} points{caution})"
        untrained = with_interval(baseline, metric) + comparison
    return {
        "Best": f"{with_interval(best, metric)}  trial {best.number}  {setting(best.params)}".strip(),
        "Untrained": untrained,
        **result.notes,
    }


def on_the_winner(result: SweepResult) -> dict[str, str]:
    """Say what the finals found, in sentences by their labels. There are none until the winner is known."""
    winner, metric, on_test = result.best, result.metric, result.metric.replace("val/", "test/")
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


def comparison_cells(row: ComparisonResult) -> list[str]:
    """Return the texts that stand under `COMPARISON_COLUMNS`."""
    probe = setting(row.probe) + (", then linear" if row.then_linear else "")
    if not (row.untrained and row.pretrained and row.gain):
        return [probe, "-", "-", "-", f"failed. {row.error}" if row.error else "to come"]
    return [probe, percent(*row.untrained), percent(*row.pretrained), points(*row.gain), row.gain.verdict]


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
    return f"{value:.2f}" if metric == RANKME else f"{value:.2%}"


def how_scored(sweep: Sweep) -> dict[str, str]:
    """Say what is unusual about the sweep's scores, in sentences by their labels."""
    spec, notes = sweep.spec, {}
    if not spec.probes:
        return {
            "Heuristic": "RankMe prefers the worst encoders, so do not rely on this ranking. The sweep runs no further"
        }
    if sweep.search_folds > 1:
        notes["Scores"] = f"from {sweep.search_folds}-fold cross-validation on all labelled shapes outside test"
    if spec.imbalanced and not (spec.search and spec.search.metric):
        notes["Metric"] = f"{spec.measure}, the mean over classes, since one class holds most of the shapes"
    return notes | sweep.data.get("notes", {})


def _against(verdict: Verdict, other: str, split: str) -> str:
    relation = {"better": "is better than", "worse": "is worse than"}.get(verdict.verdict, "cannot be told apart from")
    return f"the winner {relation} {other} ({points(verdict.difference, verdict.interval)} points on {split})"
