"""A sweep's only state, from which Optuna's study, ASHA's rungs and MLflow are rebuilt."""

from sweeps.records.sweep import AFTER_FINETUNING, PICTURE_FILE, REPORT_FILES, Registration, Sweep, sweeps_in
from sweeps.records.trial import Role, Score, Trial, mean_score

__all__ = [
    "AFTER_FINETUNING",
    "PICTURE_FILE",
    "REPORT_FILES",
    "Registration",
    "Role",
    "Score",
    "Sweep",
    "Trial",
    "mean_score",
    "sweeps_in",
]
