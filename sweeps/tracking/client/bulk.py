"""Adding many runs to MLflow's database in one transaction. Its client takes seven of those for each run."""

import math
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy
from mlflow.entities import Metric
from mlflow.store.tracking.dbmodels.models import SqlLatestMetric, SqlMetric, SqlParam, SqlRun, SqlTag

from sweeps.tracking.client.experiment import Experiment


class WholeRun(NamedTuple):
    """A run in MLflow's own terms."""

    name: str
    status: str
    start_time: int
    end_time: int | None
    params: dict[str, str]
    tags: dict[str, str]
    metrics: list[Metric]


def insert(experiment: Experiment, runs: Sequence[WholeRun]) -> list[str]:
    """Write the rows that MLflow would write for these runs, and return their ids."""
    root, ids = experiment.client.get_experiment(experiment.id).artifact_location, [uuid.uuid4().hex for _ in runs]
    rows: dict[Any, list[dict[str, Any]]] = {
        kind: [] for kind in (SqlRun, SqlParam, SqlTag, SqlMetric, SqlLatestMetric)
    }
    for run_id, run in zip(ids, runs, strict=True):
        rows[SqlRun].append(
            {"run_uuid": run_id, "experiment_id": int(experiment.id), "artifact_uri": f"{root}/{run_id}/artifacts"}
            | {key: getattr(run, key) for key in ("name", "status", "start_time", "end_time")}
            | {"source_type": "UNKNOWN", "user_id": "unknown"}
            | dict.fromkeys(("source_name", "entry_point_name", "source_version"), "")
        )
        for kind, pairs in ((SqlParam, run.params), (SqlTag, run.tags | {"mlflow.runName": run.name})):
            rows[kind] += [{"run_uuid": run_id, "key": key, "value": value} for key, value in pairs.items()]
        points = sorted({(each.step, each.timestamp, each.key, each.value) for each in run.metrics})
        own = [
            {"run_uuid": run_id, "key": key, "step": step, "timestamp": time}
            | {"value": 0 if math.isnan(value) else value, "is_nan": math.isnan(value)}
            for step, time, key, value in points
        ]
        rows[SqlMetric] += own
        rows[SqlLatestMetric] += {row["key"]: row for row in own}.values()
    engine = sqlalchemy.create_engine(experiment.store.uri, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        for kind in filter(rows.get, rows):
            connection.execute(kind.__table__.insert(), rows[kind])
    return ids
