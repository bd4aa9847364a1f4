"""A sweep's folder, which is its only state. Optuna's study, the rungs and MLflow's runs are rebuilt from it."""

from sweeps.records.registration import Registration
from sweeps.records.runs import (
    Baseline,
    ComparisonRun,
    Cut,
    FinalistRun,
    Run,
    Score,
    State,
    Survivor,
    SurvivorBaseline,
    Trial,
    UntrainedRun,
    WinnerTest,
    mean_score,
)
from sweeps.records.sweep import AFTER_FINETUNING, PICTURE_FILE, REPORT_FILES, Records, Sweep, sweeps_in

__all__ = [
    "AFTER_FINETUNING",
    "PICTURE_FILE",
    "REPORT_FILES",
    "Baseline",
    "ComparisonRun",
    "Cut",
    "FinalistRun",
    "Records",
    "Registration",
    "Run",
    "Score",
    "State",
    "Survivor",
    "SurvivorBaseline",
    "Sweep",
    "Trial",
    "UntrainedRun",
    "WinnerTest",
    "mean_score",
    "sweeps_in",
]
