"""Registering an encoder and its predictor, and deciding which versions are `@best`."""

from collections.abc import Mapping
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from sweeps.tracking.addresses import ALIAS, address
from sweeps.tracking.client.experiment import Experiment
from sweeps.tracking.client.models import Models
from sweeps.tracking.model_entry import ENCODER, PREDICTOR, ModelEntry

PREDICTOR_SUFFIX = f"-{PREDICTOR}"
_OUR_CHOICE_TAG = "graphter.best"


class Registered(NamedTuple):
    """The addresses of an encoder and its predictor. What a person has deleted has none."""

    model_uri: str | None
    version_uri: str | None
    predictor_uri: str | None
    predictor_version_uri: str | None


def register(experiment: Experiment, models: Models, name: str, entry: ModelEntry, anew: bool = False) -> Registered:
    """Register an entry as `name`. Nothing is added twice, and a version that was deleted comes back only `anew`."""
    client, names = experiment.client, {ENCODER: name, PREDICTOR: name + PREDICTOR_SUFFIX}
    versions = {kind: _version(experiment, models, names[kind], entry, kind, anew) for kind in entry.kinds}
    encoder, predictor = versions[ENCODER], versions.get(PREDICTOR)
    if encoder and encoder.name == name and (predictor is None or predictor.name == names[PREDICTOR]):
        _move_aliases(client, encoder, predictor)

    def shortest(version: ModelVersion | None) -> str | None:
        if version is None:
            return None
        return address(
            version.name, version.version, _holder(registered_model(client, version.name)) == str(version.version)
        )

    lasting = [address(each.name, each.version) if each else None for each in (encoder, predictor)]
    return Registered(shortest(encoder), lasting[0], shortest(predictor), lasting[1])


def registered_model(client: MlflowClient, name: str) -> RegisteredModel | None:
    return next(iter(client.search_registered_models(name_is(name))), None)


def name_is(name: str) -> str:
    """Return a filter for that name, which a person may have chosen."""
    return f'name = "{name}"' if "'" in name else f"name = '{name}'"


def _version(
    experiment: Experiment, models: Models, name: str, entry: ModelEntry, kind: str, anew: bool
) -> ModelVersion | None:
    client, model = experiment.client, models.logged(entry, kind)
    known = client.search_model_versions(f"tags.origin = '{entry.origin}'")
    version = next((each for each in known if each.name == name), None)
    if version is None and experiment.had("version", name, entry.origin) and not anew:
        return next((each for each in known if model and each.source == model.model_uri), None)  # under a new name
    if version is None and model:
        if not registered_model(client, name):
            client.create_registered_model(name)
        version = client.create_model_version(
            name, model.model_uri, models.run_id(entry), entry.tags, model_id=model.model_id
        )
    if version is None:
        return None
    experiment.mark("version", name, entry.origin)
    if not model and not models.is_whole(client.get_model_version_download_uri(name, version.version), {}):
        return None
    for key, value in entry.tags.items() - version.tags.items():  # more seeds, or the test split, have been measured
        client.set_model_version_tag(name, version.version, key, value)
        version.tags[key] = value
    return version


def _move_aliases(client: MlflowClient, encoder: ModelVersion, predictor: ModelVersion | None) -> None:
    """Point both aliases at these versions, or neither: a person's choice stays, as does a model that is no worse."""
    pair = [registered_model(client, name) for name in (encoder.name, encoder.name + PREDICTOR_SUFFIX)]
    if any(model and _was_moved_by_a_person(client, model) for model in pair) or (_holder(pair[1]) and not predictor):
        return
    holders = [client.get_model_version(model.name, _holder(model)) for model in pair if model and _holder(model)]
    if (
        holders
        and holders[0].tags.get("origin") != encoder.tags["origin"]
        and not _replaces(encoder.tags, holders[0].tags)
    ):
        return
    for model, version in zip(pair, (encoder, predictor), strict=True):
        if version and _holder(model) != str(version.version):
            client.set_registered_model_alias(version.name, ALIAS, version.version)
            client.set_registered_model_tag(version.name, _OUR_CHOICE_TAG, str(version.version))


def _holder(model: RegisteredModel | None) -> str:
    return str(model.aliases.get(ALIAS, "")) if model else ""


def _was_moved_by_a_person(client: MlflowClient, model: RegisteredModel) -> bool:
    """Taking the alias away counts too, unless it went with its version."""
    ours = model.tags.get(_OUR_CHOICE_TAG, "")
    if _holder(model) or not ours:
        return _holder(model) != ours
    return any(str(each.version) == ours for each in client.search_model_versions(name_is(model.name)))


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
