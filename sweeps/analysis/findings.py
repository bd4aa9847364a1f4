"""The finals as data for programs, and as sentences for the terminal and for MLflow."""

from typing import Any

from sweeps.analysis.finals import Finals
from sweeps.config.space import setting
from sweeps.config.spec import RANKME
from sweeps.records import Sweep

COMPARISON_COLUMNS = ("probe", "untrained", "pretrained", "gain", "verdict")
COMPARISON_NOTE = (
    "On test, ± a 95% interval over seeds and shapes. Finetuning an untrained encoder is supervised learning."
)


def outcome_of(sweep: Sweep, finals: Finals) -> dict[str, Any]:
    """`winner` and `untrained` hold means over seeds. Both are None until the winner is known."""
    outcome: dict[str, Any] = {
        "finalists": [],
        "verdicts": {"runner_up": None, "untrained": None},
        "winner": None,
        "untrained": None,
        "curve": [],
        "comparisons": [],
    }
    if not finals.finalists:
        return outcome
    from sweeps.analysis.verdicts import (
        comparisons_of,  # SciPy would slow down every `status`
        curve_of,
        measured,
        verdicts_of,
    )

    def both(validated: Any, tested: Any) -> dict[str, dict[str, float]]:
        on_val, on_test = measured(sweep, validated, "val"), measured(sweep, tested, "test")
        return {kind: on_val[kind] | on_test[kind] for kind in on_val}

    finalists: list[dict[str, Any]] = [
        {
            "number": finalist.trial.number,
            "params": finalist.trial.params,
            "state": finalist.state,
            "seeds": [run.seed for run in finalist.runs],
            **measured(sweep, finalist.runs, "val"),
            "error": next((run.error for run in finalist.runs if run.error), None),
        }
        for finalist in finals.finalists
    ]
    outcome |= {
        "finalists": finalists,
        "verdicts": verdicts_of(sweep, finals),
        "curve": curve_of(sweep, finals),
        "comparisons": comparisons_of(sweep, finals),
    }
    if finals.winner:
        error = next((run.error for run in [*finals.tests, *finals.untrained] if run.error), None)
        outcome["winner"] = {**finalists[0], **both(finals.winner.runs, finals.tests), "error": error}
        outcome["untrained"] = {"params": finals.untrained[0].params, **both(finals.untrained, finals.untrained)}
    return outcome


def sentences(outcome: dict[str, Any], metric: str) -> dict[str, str]:
    """By their labels. Empty until the winner is known."""
    winner, verdicts, on_test = outcome["winner"], outcome["verdicts"], metric.replace("val/", "test/")
    if winner is None:
        return {}
    lines = {"Winner": f"trial {winner['number']}  {setting(winner['params'])}".strip()}
    if verdict := verdicts["runner_up"]:
        lines["Runner-up"] = _against(verdict, f"trial {verdict['trial']}", "validation")
    if verdict := verdicts["untrained"]:
        lines["Untrained"] = _against(verdict, "an untrained encoder", "test")
        lines["Test"] = f"{with_interval(winner, on_test)}; untrained {with_interval(outcome['untrained'], on_test)}"
    else:
        lines["Test"] = f"failed. {winner['error']}" if winner["error"] else "not measured yet"
    mean = f"{with_interval(winner, metric)} over {len(winner['seeds'])} seeds"
    return lines | {"Validation": f"{mean}; optimistic, since it chose the winner"}


def comparison_cells(row: dict[str, Any]) -> list[str]:
    """Under `COMPARISON_COLUMNS`."""
    probe = setting(row["probe"]) + (", then linear" if row["then_linear"] else "")
    if row["state"] != "complete":
        return [probe, "-", "-", "-", f"failed. {row['error']}" if row["error"] else "to come"]
    return [probe, percent(**row["untrained"]), percent(**row["pretrained"]), points(**row["gain"]), row["verdict"]]


def percent(mean: float, interval: float) -> str:
    return f"{mean:.2%} ±{100 * interval:.2f}"


def points(mean: float, interval: float) -> str:
    return f"{100 * mean:+.2f} ±{100 * interval:.2f}"


def with_interval(scored: dict[str, Any], metric: str) -> str:
    value, interval = (scored[kind].get(metric) for kind in ("metrics", "intervals"))
    if value is None:
        return "-"
    return as_text(metric, value) + ("" if interval is None else f" ±{as_text(metric, interval).rstrip('%')}")


def as_text(metric: str, value: float) -> str:
    return f"{value:.2f}" if metric == RANKME else f"{value:.2%}"


def how_scored(sweep: Sweep) -> dict[str, str]:
    """Sentences by their labels, unless the scores are simply those of all classes on the validation split."""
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


def _against(verdict: dict[str, Any], other: str, split: str) -> str:
    relation = {"better": "is better than", "worse": "is worse than"}.get(
        verdict["verdict"], "cannot be told apart from"
    )
    return f"the winner {relation} {other} ({points(verdict['difference'], verdict['interval'])} points on {split})"
