"""A registered model's description, in Markdown."""

import textwrap

from graphter.clouds.preprocessing import Preprocessing
from sweeps.tracking.model_entry import ModelEntry

_MAX_CLASS_CHARACTERS = 1500  # MLflow keeps 5,000 in all


def model_card(entry: ModelEntry, kind: str, preprocessing: Preprocessing | None) -> str:
    settings = entry.settings
    if kind == "encoder":
        use = "`predict(clouds)` maps clouds (B, N, 3) to embeddings (B, 2C)."
    elif settings["task"] == "segmentation":
        use = '`predict(clouds, params={"category": NAME})` gives each point\'s part id (B, N).'
    else:
        use = "`predict(clouds)` gives each cloud's `label` and its `probability`."
        if preprocessing and preprocessing.treatment > 1:
            use += " Where `familiar` is false, the cloud is unlike the training shapes: do not trust its label."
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
    return f"{use} {needs}\n\n{labelled_block(facts)}"


def labelled_block(facts: dict[str, str]) -> str:
    """Format facts as a code block, in which names and paths stay plain text."""
    lines = (
        textwrap.fill(text, 110, initial_indent=f"{label + ':':<12}", subsequent_indent=" " * 12)
        for label, text in facts.items()
    )
    return textwrap.indent("\n".join(lines), "    ")
