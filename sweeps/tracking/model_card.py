"""A registered model's description, in Markdown."""

import textwrap

from graphter.clouds.preprocessing import Preprocessing
from sweeps.tracking.model_entry import Candidate

_MAX_CLASS_CHARACTERS = 1500  # MLflow keeps 5,000 in all


def model_card(candidate: Candidate, kind: str, preprocessing: Preprocessing | None) -> str:
    settings = candidate.settings
    if kind == "encoder":
        use = "`predict(clouds)` maps clouds (B, N, 3) to embeddings (B, 2C)."
    elif settings["task"] == "segmentation":
        use = '`predict(clouds, params={"category": NAME})` gives each point\'s part id (B, N).'
    else:
        use = "`predict(clouds)` gives each cloud's `label` and its `probability`."
        if preprocessing and preprocessing.treatment > 1:
            use += " Where `familiar` is false, the cloud is unlike the training shapes: do not trust its label."
    facts = {
        "From": candidate.title,
        **candidate.findings,
        "Probe": settings["probe.kind"] if candidate.model else "none",
        "Data": f"{settings['data.source'][-500:]} (fingerprint {candidate.data}), {settings['data.points']} points",
        "Classes": textwrap.shorten(", ".join(candidate.classes), _MAX_CLASS_CHARACTERS) or "not recorded",
    }
    needs = f"A cloud needs at least {settings['model.k']} points, centred and scaled like the training data."
    if preprocessing:
        scaled = "used in its own coordinates" if preprocessing.scaling == "never" else "centred, scaled"
        scaled = f"cleared of strays, {scaled}" if preprocessing.treatment > 1 else scaled
        needs = f"Each cloud is {scaled} and brought to {preprocessing.points} points, as in training."
    return f"{use} {needs}\n\n{labelled_block(facts)}"


def labelled_block(facts: dict[str, str]) -> str:
    """A code block, in which names and paths stay plain text."""
    lines = (
        textwrap.fill(text, 110, initial_indent=f"{label + ':':<12}", subsequent_indent=" " * 12)
        for label, text in facts.items()
    )
    return textwrap.indent("\n".join(lines), "    ")
