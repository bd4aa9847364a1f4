"""Checking the winner's recorded address against a SQLite store, without the seconds that importing MLflow takes.

Since the last sync the storage may have moved, and a person may have moved an alias or deleted a version.
"""

import re
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlparse

from sweeps.analysis.results import SweepResult
from sweeps.analysis.summary import summarise
from sweeps.records import FinalistRun, Registration, Sweep, Trial
from sweeps.records.runs import position_of
from sweeps.tracking.store import SQLITE, Store

ALIAS = "best"
_LOST = "no store on this machine holds it whole. `graphter-sweep sync` restores it, or says why not"
_VERSIONS = f"""
    SELECT version, value, storage_location, alias FROM model_versions
    JOIN model_version_tags USING (name, version) LEFT JOIN
    (SELECT name, version, alias FROM registered_model_aliases WHERE alias = '{ALIAS}') USING (name, version)
    WHERE name = ? AND key = 'origin' AND current_stage != 'Deleted_Internal' ORDER BY version DESC
"""


def address(name: str, version: object, has_alias: bool = False) -> str:
    return f"models:/{name}@{ALIAS}" if has_alias else f"models:/{name}/{version}"


def with_working_address(sweep: Sweep, just_synced: bool = False) -> SweepResult:
    """Read a sweep's result, with an address that loads its winner now and no other model, or with none.

    A server is not asked, so there the alias is trusted only if the sweep was `just_synced`.
    """
    result, record = summarise(sweep), sweep.registration()
    if not (record and result.best and result.best.model_uri):
        return result
    if record.tracking_uri.startswith(SQLITE):
        record = _checked(sweep, record)
    elif not just_synced:
        versions = {"model_uri": record.version_uri, "predictor_uri": record.predictor_version_uri}
        record = record.model_copy(update={key: uri for key, uri in versions.items() if uri})
    return replace(result, best=replace(result.best, **record.addresses()))


def _checked(sweep: Sweep, record: Registration) -> Registration:
    kind = Trial if record.seed is None else FinalistRun
    run = f"{sweep.id}/{kind(number=record.trial, seed=record.seed, params={}).key}"
    origins = {run, f"{run}@{position_of(record.epoch or 0, record.steps)}{'/final' * record.survivor}"}
    for store in Store.on_this_machine(sweep.path.parent, record.tracking_uri):
        with suppress(sqlite3.Error), closing(sqlite3.connect(str(store.database))) as database:
            store.follow_move()
            encoder, predictor = (_find(database, uri, origins) for uri in (record.model_uri, record.predictor_uri))
            if encoder[0]:
                found = {"model_uri": encoder[0], "version_uri": encoder[1], "predictor_uri": predictor[0]}
                return record.model_copy(update=found | {"tracking_uri": store.public_uri})
    lost = dict.fromkeys(("model_uri", "version_uri", "predictor_uri", "tracking_uri"))
    return record.model_copy(update=lost | {"unregistered": _LOST})


def _find(database: sqlite3.Connection, uri: str | None, origins: set[str]) -> tuple[str | None, str | None]:
    """Return the shortest address of the model that `uri` was recorded for, and the one by its version."""
    name = re.sub(r"^models:/|[@/][^@/]*$", "", uri or "")
    for version, origin, location, alias in database.execute(_VERSIONS, (name,)):
        folder = Path(unquote(urlparse(location).path))
        is_whole = not location.startswith("file:") or ((folder / "MLmodel").is_file() and any(folder.rglob("*.pt")))
        if origin in origins and is_whole:
            return address(name, version, bool(alias)), address(name, version)
    return None, None
