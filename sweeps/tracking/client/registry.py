"""Registering an encoder and its predictor, and deciding which version is `@best`."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, LoggedModelStatus
from mlflow.entities.model_registry import ModelVersion

from graphter.io.storage import Location
from graphter.models.files import load_preprocessing
from sweeps.tracking.client.packaging import save_pyfunc
from sweeps.tracking.client.runs import Runs
from sweeps.tracking.model_card import model_card
from sweeps.tracking.model_entry import ModelEntry, digest

_ALIAS, _OUR_CHOICE_TAG = "best", "graphter.best"


def register(runs: Runs, name: str, entry: ModelEntry) -> tuple[str, str | None]:
    """Register an encoder and its predictor, and return their addresses. Nothing is added twice."""
    encoder = _register(runs, name, entry, entry.encoder, "encoder")
    predictor = entry.model and _register(runs, f"{name}-predictor", entry, entry.model, "predictor")
    return encoder, predictor or None


def _register(runs: Runs, name: str, entry: ModelEntry, file: Location, kind: str) -> str:
    client = runs.client
    card = model_card(entry, kind, *load_preprocessing(file))
    known = client.search_model_versions(f"name = '{name}' AND tags.origin = '{entry.origin}'")
    tags = entry.tags | {"card": digest(card)}
    if not known:
        model_id, run_id = _log_model(runs, entry, file, kind), runs.run_id(entry.key)
        if not client.search_registered_models(f"name = '{name}'"):
            client.create_registered_model(name)
        version = client.create_model_version(
            name, f"models:/{model_id}", run_id, tags, description=card, model_id=model_id
        )
    elif {key: known[0].tags.get(key) for key in tags} != tags:  # more seeds, or the test split, have been measured
        if known[0].tags.get("card") == digest(known[0].description):  # no person has edited it
            client.update_model_version(name, known[0].version, card)
        for key, value in tags.items():
            client.set_model_version_tag(name, known[0].version, key, value)
        version = client.get_model_version(name, known[0].version)
    else:
        version = known[0]
    return f"models:/{name}" + (f"@{_ALIAS}" if _take_alias(client, version) else f"/{version.version}")


def _log_model(runs: Runs, entry: ModelEntry, file: Location, kind: str) -> str:
    client, run_id = runs.client, runs.run_id(entry.key)
    # An upload that was cut off is finished, not begun again.
    earlier = client.search_logged_models([runs.experiment_id], f"name = '{kind}' AND tags.origin = '{entry.origin}'")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "encoder.pt" if kind == "encoder" else "model.pt")
        copy.write_bytes(file.read_bytes())
        save_pyfunc(copy, Path(folder, "model"))
        origin = {"origin": entry.origin}
        model = earlier[0] if earlier else client.create_logged_model(runs.experiment_id, kind, run_id, origin)
        client.log_model_artifacts(model.model_id, str(Path(folder, "model")))
    client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)
    outputs = client.get_run(run_id).outputs if run_id else None
    if run_id and model.model_id not in [output.model_id for output in (outputs.model_outputs if outputs else [])]:
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
    return model.model_id


def _take_alias(client: MlflowClient, version: ModelVersion) -> bool:
    """Point the alias at `version`, unless a person set it, or its holder cannot be shown to be worse."""
    model = client.get_registered_model(version.name)
    holder = str(model.aliases.get(_ALIAS, ""))
    if holder == str(version.version):
        return True
    if holder and model.tags.get(_OUR_CHOICE_TAG) != holder:
        return False
    if holder and not _replaces(version.tags, client.get_model_version(version.name, holder).tags):
        return False
    client.set_registered_model_alias(version.name, _ALIAS, version.version)
    client.set_registered_model_tag(version.name, _OUR_CHOICE_TAG, str(version.version))
    return True


def _replaces(new: Mapping[str, str], held: Mapping[str, str]) -> bool:
    same_finals = "finals" in new and "finals" in held and _owner(new) == _owner(held)
    if same_finals and new.get("measure") == held.get("measure"):
        return True  # they have changed their mind, or their survivor has been trained on
    if "score" not in new or new["measure"] != held.get("measure"):
        return False
    if "finals" not in new or "finals" not in held:
        # One lucky run says less than a mean over fresh seeds.
        return "finals" in new or ("finals" not in held and float(new["score"]) > float(held["score"]))
    return new["finals"] == held["finals"] and float(new["score"]) > float(held["score"])


def _owner(tags: Mapping[str, str]) -> str:
    return tags["origin"].partition("/")[0]
