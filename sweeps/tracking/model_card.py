"""A model's description in Markdown: how to load and call it, and where it came from."""

import textwrap
from typing import NamedTuple

from sweeps.tracking.model_entry import ENCODER, ModelEntry

_MAX_CLASS_CHARACTERS = 1500  # MLflow keeps 5,000 in all


class Card(NamedTuple):
    """All that is said of a model but its address."""

    title: str
    use: str
    call: str  # lines of Python
    facts: str

    def load_lines(self, tracking_uri: str, model_uri: str) -> str:
        lines = f"mlflow.set_tracking_uri({tracking_uri!r})\nmodel = mlflow.pyfunc.load_model({model_uri!r})"
        return code_block(f"import mlflow, numpy as np\n{lines}\n{self.call}")

    def markdown(self, tracking_uri: str, model_uri: str) -> str:
        title = " ".join(self.title.replace("`", "'").split())  # lists of versions show the first line
        lines = self.load_lines(tracking_uri, model_uri)
        return "\n\n".join([f"From `{title}`", "To load and call it:", lines, self.use, self.facts])


def card_of(entry: ModelEntry, kind: str, earlier: Card | None) -> Card:
    """Write the card of the encoder or the predictor. An `earlier` one spares reading the model's file."""
    settings = entry.settings
    facts = {
        **entry.findings,
        "Probe": settings["probe.kind"] if entry.model else "none",
        "Data": f"{settings['data.source'][-500:]} (fingerprint {entry.data}), {settings['data.points']} points",
    }
    facts |= {} if settings["data.features"] == "[]" else {"Features": settings["data.features"]}
    if settings["task"] != "regression":
        facts["Classes"] = textwrap.shorten(", ".join(entry.classes), _MAX_CLASS_CHARACTERS) or "not recorded"
    use, call = (earlier.use, earlier.call) if earlier else _usage(entry, kind)
    return Card(entry.title, use, call, labelled_block(facts))


def _usage(entry: ModelEntry, kind: str) -> tuple[str, str]:
    from graphter.config.features import channels_of
    from graphter.models.files import load_preprocessing  # it needs torch

    settings, (preprocessing, uses_size), params = entry.settings, load_preprocessing(entry.file(kind)), ""
    channels = channels_of(preprocessing.features) if preprocessing else 3
    if kind == ENCODER:
        use = "`predict(clouds)` maps clouds (B, N, 3) to embeddings (B, 2C)."
    elif settings["task"] == "segmentation":
        use = '`predict(clouds, params={"category": NAME})` gives each point\'s part id (B, N).'
        params = f", params={ {'category': entry.classes[0]} }" if len(entry.classes) > 1 else ""
    else:
        answer = "`value`" if settings["task"] == "regression" else "`label` and its `probability`"
        use = f"`predict(clouds)` gives each cloud's {answer}."
        if preprocessing and preprocessing.treatment > 1:
            use += " Where `familiar` is false, the cloud is unlike the training shapes: do not trust the answer."
    needs = f"A cloud needs at least {settings['model.k']} points, centred and scaled like the training data."
    if preprocessing:
        scaled = "used in its own coordinates" if preprocessing.scaling == "never" else "centred, scaled"
        scaled = f"cleared of strays, {scaled}" if preprocessing.treatment > 1 else scaled
        needs = f"Each cloud is {scaled} and brought to {preprocessing.points} points, as in training."
        if preprocessing.features:
            needs += f" A point has {channels} numbers: x, y, z, then those of `data.features`."
        if preprocessing.align != "none":
            needs += f" It is turned to its own axes (`data.align={preprocessing.align}`)."
    if uses_size and kind != ENCODER:
        needs += " The model uses each cloud's size, so give it in the units of the training data."
    clouds = f"clouds = np.random.rand(2, {settings['data.points']}, {channels})  # put yours here"
    return f"{use} {needs}", f"{clouds}\nprint(model.predict(clouds{params}))"


def labelled_block(facts: dict[str, str]) -> str:
    return code_block(
        "\n".join(
            textwrap.fill(text, 110, initial_indent=f"{label + ':':<12}", subsequent_indent=" " * 12)
            for label, text in facts.items()
        )
    )


def code_block(text: str) -> str:
    """Indent a text, so that Markdown leaves the names and paths in it as they are."""
    return textwrap.indent(text, "    ")


def revised(shown: str | None, ours_before: str | None, ours: str) -> str:
    """Return a description with our part of it renewed. What a person added or rewrote stays."""
    if ours_before is None:
        return shown or ours
    return (shown or "").replace(ours_before, ours, 1)
