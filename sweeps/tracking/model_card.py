"""A registered model's description, in Markdown."""

import textwrap

from graphter.clouds.preprocessing import Preprocessing
from graphter.config.features import channels_of
from sweeps.tracking.model_entry import ModelEntry

_MAX_CLASS_CHARACTERS = 1500  # MLflow keeps 5,000 in all


def model_card(entry: ModelEntry, kind: str, preprocessing: Preprocessing | None, uses_size: bool) -> str:
    settings = entry.settings
    if kind == "encoder":
        use = "`predict(clouds)` maps clouds (B, N, 3) to embeddings (B, 2C)."
    elif settings["task"] == "segmentation":
        use = '`predict(clouds, params={"category": NAME})` gives each point\'s part id (B, N).'
    else:
        answer = "`value`" if settings["task"] == "regression" else "`label` and its `probability`"
        use = f"`predict(clouds)` gives each cloud's {answer}."
        if preprocessing and preprocessing.treatment > 1:
            use += " Where `familiar` is false, the cloud is unlike the training shapes: do not trust the answer."
    facts = {
        "From": entry.title,
        **entry.findings,
        "Probe": settings["probe.kind"] if entry.model else "none",
        "Data": f"{settings['data.source'][-500:]} (fingerprint {entry.data}), {settings['data.points']} points",
        "Classes": textwrap.shorten(", ".join(entry.classes), _MAX_CLASS_CHARACTERS) or "not recorded",
    }
    needs = f"A cloud needs at least {settings['model.k']} points, centred and scaled like the training data."
    if preprocessing:
        scaled = "used in its own coordinates" if preprocessing.scaling == "never" else "centred, scaled"
        scaled = f"cleared of strays, {scaled}" if preprocessing.treatment > 1 else scaled
        needs = f"Each cloud is {scaled} and brought to {preprocessing.points} points, as in training."
        if preprocessing.features:
            needs += (
                f" A point has {channels_of(preprocessing.features)} numbers: x, y, z, then those of `data.features`."
            )
            facts["Features"] = ", ".join(preprocessing.features)
        if preprocessing.align != "none":
            needs += f" It is turned to its own axes (`data.align={preprocessing.align}`)."
    if uses_size and kind != "encoder":
        needs += " The model uses each cloud's size, so give it in the units of the training data."
    if settings["task"] == "regression":
        del facts["Classes"]
    return f"{use} {needs}\n\n{labelled_block(facts)}"


def labelled_block(facts: dict[str, str]) -> str:
    """Format facts as a code block, in which names and paths stay plain text."""
    lines = (
        textwrap.fill(text, 110, initial_indent=f"{label + ':':<12}", subsequent_indent=" " * 12)
        for label, text in facts.items()
    )
    return textwrap.indent("\n".join(lines), "    ")
