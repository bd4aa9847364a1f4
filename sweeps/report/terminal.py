"""A sweep's results, as data for programs and as text for people."""

import shlex
import sys
from pathlib import Path
from shutil import which
from typing import Any

from rich.console import Console

from graphter.cli.output import table
from graphter.config.settings import spelled
from graphter.io.history import read_history
from sweeps.analysis import paper
from sweeps.analysis.finals import finals_of, joint_state
from sweeps.analysis.findings import (
    COMPARISON_COLUMNS,
    COMPARISON_NOTE,
    comparison_cells,
    how_scored,
    outcome_of,
    sentences,
    with_interval,
)
from sweeps.config.space import setting
from sweeps.config.spec import RANKME
from sweeps.records import REPORT_FILES, Sweep, Trial
from sweeps.records.claim import live_claim


def summarise(sweep: Sweep) -> dict[str, Any]:
    """`trials` are in the order of their numbers, and `ranking` lists those numbers from best to worst."""
    trials = sweep.trials()
    best, registration = sweep.best(trials), sweep.registration()
    baseline, finals = sweep.baseline(best), finals_of(sweep, trials)
    outcome = outcome_of(sweep, finals)
    summary: dict[str, Any] = {
        "name": sweep.spec.name,
        "folder": sweep.path,
        "active": live_claim(sweep.path) is not None,
        "metric": sweep.spec.metric,
        "repeats": sweep.spec.repeats,
        "folds": sweep.search_folds,
        "notes": how_scored(sweep),
        "trials": [_describe(sweep, trial) for trial in trials],
        "ranking": [trial.number for trial in sweep.ranked(trials)],
        "best": None,
        "baseline": _describe(sweep, baseline) if baseline else None,
        **{key: outcome[key] for key in ("finalists", "verdicts", "curve", "comparisons")},
    }
    if finals.winner:
        best = finals.winner.runs[0]
        state = joint_state(finals.untrained)
        summary["baseline"] = {**_describe(sweep, finals.untrained[0]), **outcome["untrained"], "state": state}
    if sweep.spec.paper:
        summary["paper"] = paper.compare(sweep, trials)
    if best:
        registered = (
            registration
            if registration and (registration.trial, registration.seed) == (best.number, best.seed)
            else None
        )
        summary["best"] = {
            **_describe(sweep, best),
            **(outcome["winner"] or {}),
            "encoder": sweep.encoder_file(best),
            "model_uri": registered and registered.model_uri,
            "predictor_uri": registered and registered.predictor_uri,
            "tracking_uri": registered and registered.tracking_uri,
        }
    return summary


def shown_state(trial: dict[str, Any], summary: dict[str, Any]) -> str:
    return "stopped" if trial["state"] == "running" and not summary["active"] else trial["state"]


def findings(summary: dict[str, Any]) -> dict[str, str]:
    """Which is best and by how much, as sentences by their labels."""
    best, baseline, metric = summary["best"], summary["baseline"], summary["metric"]
    if best is None:
        return {"Best": "no trial is complete yet"}
    if "seeds" in best:
        outcome = {"winner": best, "untrained": baseline, "verdicts": summary["verdicts"]}
        return sentences(outcome, metric) | summary["notes"]
    untrained = (baseline and baseline["error"]) or "not measured yet"
    if baseline and baseline["state"] == "complete":
        gain = 100 * (best["metrics"][metric] - baseline["metrics"][metric])
        caution = "; the best of several trials is optimistic" if len(summary["trials"]) > 1 else ""
        comparison = "" if metric == RANKME else f"  (pretraining: {gain:+.2f} points{caution})"
        untrained = with_interval(baseline, metric) + comparison
    return {
        "Best": f"{with_interval(best, metric)}  trial {best['number']}  {setting(best['params'])}".strip(),
        "Untrained": untrained,
        **summary["notes"],
    }


def print_trials(summary: dict[str, Any], output: Console) -> None:
    trials = {trial["number"]: trial for trial in summary["trials"]}
    keys = list(next(iter(trials.values()))["params"]) if trials else []
    short_keys = (key.rpartition(".")[2] for key in keys)
    rows = table("trial", *short_keys, "epochs", "loss/guess", summary["metric"].removeprefix("val/"), "state")
    for trial in map(trials.__getitem__, summary["ranking"]):
        metrics = trial["metrics"]
        rows.add_row(
            str(trial["number"]),
            *(spelled(trial["params"][key]) for key in keys),
            str(trial["epochs"]),
            f"{metrics['loss'] / metrics['guess_loss']:.2f}" if "loss" in metrics else "-",
            with_interval(trial, summary["metric"]),
            shown_state(trial, summary),
        )
    if output.width < 100:
        rows.padding = 0  # five searched keys then fit in 80 columns
    output.print(rows)
    where = "training clouds" if summary["metric"] == RANKME else "validation"
    output.print(f"Scores are on {where}. loss/guess: the pretext loss over a constant guess's.")
    if summary["repeats"] > 1:
        output.print(f"Each is the mean of {summary['repeats']} seeds, ± its 95% interval.")
    for trial in trials.values():
        if trial["error"]:
            output.print(f"Trial {trial['number']} failed: {trial['error']}")
    if not summary["active"] and any(trial["state"] == "running" for trial in trials.values()):
        output.print("The sweep is not running. The command that started it continues it.")
    output.print()
    if summary["finalists"]:
        _print_finalists(summary, output)
    if summary["comparisons"]:
        _print_comparisons(summary["comparisons"], output)
    if "paper" in summary:
        paper.print_comparison(summary["paper"], output)


def _print_finalists(summary: dict[str, Any], output: Console) -> None:
    rows = table("finalist", "seeds", summary["metric"].removeprefix("val/"), "state")
    for finalist in summary["finalists"]:
        state = "to come" if finalist["state"] == "running" else finalist["state"]
        rows.add_row(
            f"trial {finalist['number']}",
            str(len(finalist["seeds"])),
            with_interval(finalist, summary["metric"]),
            state,
        )
    output.print(rows)
    output.print("Means on validation over fresh seeds, ± a 95% interval over seeds and shapes.")
    for finalist in summary["finalists"]:
        if finalist["error"]:
            output.print(f"Finalist {finalist['number']} failed: {finalist['error']}")
    output.print()


def _print_comparisons(comparisons: list[dict[str, Any]], output: Console) -> None:
    rows = table(*COMPARISON_COLUMNS)
    for row in comparisons:
        rows.add_row(*comparison_cells(row))
    output.print(rows)
    output.print(COMPARISON_NOTE, end="\n\n")


def print_best(summary: dict[str, Any], output: Console) -> None:
    for label, sentence in findings(summary).items():
        output.print(f"{label + ':':<12}{sentence}")
    if (best := summary["best"]) is None:
        return
    output.print(f"Encoder:    {best['encoder']}")
    if best["model_uri"]:
        output.print(f"Model:      {best['model_uri']}  with MLFLOW_TRACKING_URI={best['tracking_uri']}")
    if best["predictor_uri"]:
        output.print(f"Predictor:  {best['predictor_uri']}")
    if (report := summary["folder"] / REPORT_FILES[0]).is_file():
        output.print(f"Report:     {report}")
    storage = summary["folder"].parent
    output.print(f"MLflow UI:  {shlex.join([*_command(), 'ui', summary['name'], '--storage', str(storage)])}")


def _command() -> list[str]:
    """This program, as the user's shell can find it even when the environment is not activated."""
    script = Path(sys.executable).with_name("graphter-sweep")
    if which(script.name) == str(script):
        return [script.name]
    return [str(script)] if script.exists() else [sys.executable, "-m", "sweeps"]


def _describe(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    pretrains = trial.pretrains and not sweep.spec.encoder
    epochs = [row["epoch"] for row in (read_history(sweep.folder(trial)) if pretrains else [])]
    epochs += [score.epoch for score in trial.scores if pretrains]
    return {
        "number": trial.number,
        "params": trial.params,
        "state": trial.state,
        "epochs": max((int(epoch) for epoch in epochs), default=0),
        "metrics": trial.metrics,
        "intervals": trial.intervals,
        "error": trial.error,
    }
