"""A sweep's results, as data for programs and as text for people."""

import shlex
import sys
from pathlib import Path
from shutil import which
from typing import Any

from rich.console import Console

from graphter.cli.output import table
from graphter.history import read_history
from graphter.settings import spelled
from sweeps import paper
from sweeps.claim import live_claim
from sweeps.records import Sweep, Trial
from sweeps.space import Params


def summarise(sweep: Sweep) -> dict[str, Any]:
    """`trials` are in the order of their numbers, and `ranking` lists those numbers from best to worst."""
    trials = sweep.trials()
    best, registration = sweep.best(trials), sweep.registration()
    baseline = sweep.baseline(best)
    summary: dict[str, Any] = {
        "name": sweep.spec.name,
        "folder": sweep.path,
        "active": live_claim(sweep.path) is not None,
        "metric": sweep.spec.metric,
        "repeats": sweep.spec.repeats,
        "trials": [_describe(sweep, trial) for trial in trials],
        "ranking": [trial.number for trial in sweep.ranked(trials)],
        "best": None,
        "baseline": _describe(sweep, baseline) if baseline else None,
    }
    if sweep.spec.paper:
        summary["paper"] = paper.compare(sweep, trials)
    if best:
        registered = registration if registration and registration.trial == best.number else None
        summary["best"] = {
            **_describe(sweep, best),
            "encoder": sweep.folder(best) / "encoder.pt",
            "model_uri": registered and registered.model_uri,
            "tracking_uri": registered and registered.tracking_uri,
        }
    return summary


def setting(params: Params) -> str:
    """As arguments that `graphter pretrain` accepts."""
    return " ".join(f"{key}={spelled(value)}" for key, value in params.items())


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
            _score(trial, summary),
            "stopped" if trial["state"] == "running" and not summary["active"] else trial["state"],
        )
    if output.width < 100:
        rows.padding = 0  # five searched keys then fit in 80 columns
    output.print(rows)
    output.print("Scores are on validation. loss/guess: the pretext loss over a constant guess's.")
    if summary["repeats"] > 1:
        output.print(f"Each is the mean of {summary['repeats']} seeds, ± its 95% interval.")
    for trial in trials.values():
        if trial["error"]:
            output.print(f"Trial {trial['number']} failed: {trial['error']}")
    if not summary["active"] and any(trial["state"] == "running" for trial in trials.values()):
        output.print("The sweep is not running. The command that started it continues it.")
    output.print()
    if "paper" in summary:
        paper.print_comparison(summary["paper"], output)


def print_best(summary: dict[str, Any], output: Console) -> None:
    best, baseline = summary["best"], summary["baseline"]
    if best is None:
        output.print("No trial is complete yet.")
        return
    output.print(f"Best:       {_score(best, summary)}  trial {best['number']}  {setting(best['params'])}".strip())
    if baseline and baseline["state"] == "complete":
        gain = 100 * (best["metrics"][summary["metric"]] - baseline["metrics"][summary["metric"]])
        caution = "; the best of several trials is optimistic" if len(summary["trials"]) > 1 else ""
        output.print(f"Untrained:  {_score(baseline, summary)}  (pretraining: {gain:+.2f} points{caution})")
    else:
        output.print(f"Untrained:  {baseline['error'] if baseline and baseline['error'] else 'not measured yet'}")
    output.print(f"Encoder:    {best['encoder']}")
    if best["model_uri"]:
        output.print(f"Model:      {best['model_uri']}  with MLFLOW_TRACKING_URI={best['tracking_uri']}")
    storage = summary["folder"].parent
    output.print(f"MLflow UI:  {shlex.join([*_command(), 'ui', summary['name'], '--storage', str(storage)])}")


def _command() -> list[str]:
    """This program, as the user's shell can find it even when the environment is not activated."""
    script = Path(sys.executable).with_name("graphter-sweep")
    if which(script.name) == str(script):
        return [script.name]
    return [str(script)] if script.exists() else [sys.executable, "-m", "sweeps"]


def _score(trial: dict[str, Any], summary: dict[str, Any]) -> str:
    value, interval = (trial[kind].get(summary["metric"]) for kind in ("metrics", "intervals"))
    return "-" if value is None else f"{value:.2%}" + ("" if interval is None else f" ±{100 * interval:.2f}")


def _describe(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    pretrains = trial.number is not None and not sweep.spec.encoder
    return {
        "number": trial.number,
        "params": trial.params,
        "state": trial.state,
        "epochs": len(read_history(sweep.folder(trial))) if pretrains else 0,
        "metrics": trial.metrics,
        "intervals": trial.intervals,
        "error": trial.error,
    }
