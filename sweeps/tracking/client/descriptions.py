"""The descriptions of registered models and their versions, also of those that a person registered from ours."""

import json
from collections.abc import Iterable

from mlflow import MlflowClient
from mlflow.entities import LoggedModel
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from sweeps.tracking.addresses import ALIAS, address
from sweeps.tracking.client.experiment import OUR_NOTE_TAG, Experiment, every
from sweeps.tracking.client.models import Models, card_in
from sweeps.tracking.client.registry import PREDICTOR_SUFFIX, name_is, registered_model
from sweeps.tracking.model_card import labelled_block, revised
from sweeps.tracking.model_entry import digest
from sweeps.tracking.store import Store

_CARD_TAG = "card"
_VERSIONS_TAG = "mlflow.modelVersions"  # by which the UI links a logged model to its versions


def describe_all(experiment: Experiment, models: Models) -> None:
    """Describe every version of the owner's logged models, and the registered models that those belong to."""
    client = experiment.client
    runs = ", ".join({repr(model.source_run_id) for model in models.all() if model.source_run_id})
    queries = [f"tags.origin LIKE '{experiment.owner}/%'", *[f"run_id IN ({runs})"] * bool(runs)]
    versions = [each for query in queries for each in every(client.search_model_versions, query)]
    _describe(client, experiment.store, models.all(), versions)


def describe_registry(client: MlflowClient, store: Store) -> None:
    """Do the same for all of our models that the registry holds, whichever sweep or run they came from."""
    versions = list(every(client.search_model_versions))
    models = {_model_id(each): each for each in versions}.values()
    with store.writing():
        _describe(client, store, [each for each in (_logged_model(client, one) for one in models) if each], versions)


def state_of_registry(client: MlflowClient) -> object:
    """Return a value that changes when a version is added or deleted, or an alias is moved."""
    return [
        (model.name, dict(model.aliases), [each.version for each in model.latest_versions or ()])
        for model in every(client.search_registered_models)
    ]


def _describe(client: MlflowClient, store: Store, models: list[LoggedModel], versions: list[ModelVersion]) -> None:
    names, by_model = set(), dict[str | None, dict[tuple[str, str], ModelVersion]]()
    for version in versions:
        by_model.setdefault(_model_id(version), {})[version.name, str(version.version)] = version
    for model in models:
        if not (card := card_in(model)):
            continue
        own = by_model.get(model.model_id, {})
        listed = json.dumps([{"name": name, "version": number} for name, number in sorted(own)])
        if model.tags.get(_VERSIONS_TAG, "[]") != listed:
            client.set_logged_model_tags(model.model_id, {_VERSIONS_TAG: listed})
        for version in own.values():
            _describe_version(client, version, card.markdown(store.public_uri, address(version.name, version.version)))
            names.add(version.name.removesuffix(PREDICTOR_SUFFIX))
    for name in names:
        _describe_pair(client, store.public_uri, name)


def _describe_version(client: MlflowClient, version: ModelVersion, text: str) -> None:
    """The UI lists all of a version's tags, so ours holds only a digest of our text, and then its length."""
    shown, (known, _, length) = version.description or "", version.tags.get(_CARD_TAG, "").partition(" ")
    if known == digest(text):
        return
    size = int(length) if length.isdecimal() else len(shown)
    parts = (shown[start : start + size] for start in range(len(shown) - size + 1))
    ours = next((part for part in parts if digest(part) == known), text) if known else None
    client.update_model_version(version.name, version.version, revised(shown, ours, text))
    client.set_model_version_tag(version.name, version.version, _CARD_TAG, f"{digest(text)} {len(text)}")


def _describe_pair(client: MlflowClient, uri: str, name: str) -> None:
    pair = [registered_model(client, each) for each in (name, name + PREDICTOR_SUFFIX)]
    which = _which_encoder(client, *pair)
    for model in filter(None, pair):
        alias = ALIAS if ALIAS in model.aliases else min(model.aliases, default=None)
        versions = {str(each.version): each for each in every(client.search_model_versions, name_is(model.name))}
        number = str(model.aliases[alias]) if alias else max(versions, key=int, default="")
        logged = _logged_model(client, versions[number]) if number in versions else None
        text = "Each version's page says how to load it."
        if logged and (card := card_in(logged)):
            lines = card.load_lines(uri, f"models:/{model.name}@{alias}" if alias else address(model.name, number))
            text = f"To load and call it:\n\n{lines}"
        if (ours := model.tags.get(OUR_NOTE_TAG)) != (text := f"{which}{text}"):
            client.update_registered_model(model.name, revised(model.description, ours, text))
            client.set_registered_model_tag(model.name, OUR_NOTE_TAG, text)


def _which_encoder(client: MlflowClient, encoders: RegisteredModel | None, predictors: RegisteredModel | None) -> str:
    """Say which encoder the predictor's `@best` holds, and whether that is the encoder's own `@best`."""
    if not (encoders and predictors and ALIAS in predictors.aliases):
        return ""
    held = _logged_model(client, client.get_model_version_by_alias(predictors.name, ALIAS))
    origin, card = (held.tags.get("origin"), card_in(held)) if held else (None, None)
    best = str(encoders.aliases.get(ALIAS, ""))
    same = list(_with_origin(client, every(client.search_model_versions, name_is(encoders.name)), origin))
    if best in same:
        return f"The predictor's `@best` holds the encoder's `@best`, which is version {best}.\n\n"
    source = f"that of {card.title}" if card else "one that graphter did not log"
    facts = {
        "Predictor": f"{address(predictors.name, None, True)} is version {predictors.aliases[ALIAS]}",
        "It holds": f"{address(encoders.name, same[0])}, {source}" if same else f"an unregistered encoder, {source}",
        "Encoder": f"{address(encoders.name, None, True)} is " + (f"version {best}" if best else "not set"),
    }
    return (
        f"**The predictor's `@best` holds another encoder than the encoder's `@best`.**\n\n{labelled_block(facts)}\n\n"
    )


def _with_origin(client: MlflowClient, versions: Iterable[ModelVersion], origin: str | None) -> Iterable[str]:
    for version in versions if origin else ():
        tagged = version if "origin" in version.tags else _logged_model(client, version)
        if tagged and tagged.tags.get("origin") == origin:
            yield str(version.version)


def _model_id(version: ModelVersion) -> str | None:
    return next((part for part in (version.source or "").split("/") if part.startswith("m-") and len(part) == 34), None)


def _logged_model(client: MlflowClient, version: ModelVersion) -> LoggedModel | None:
    try:
        return client.get_logged_model(model_id) if (model_id := _model_id(version)) else None
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
