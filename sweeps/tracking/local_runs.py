"""What MLflow shows of a run that no sweep made: a pretraining's or a probe's folder."""

from dataclasses import replace

from graphter.config import settings
from graphter.config.members import plugin_digests
from graphter.config.run_record import read_record
from graphter.config.tree import WHERE_UNRECORDED, resolved_config
from graphter.errors import InputError
from graphter.io.history import METRICS_FILE, read_history
from graphter.io.storage import Location
from sweeps.analysis.costs import Cost
from sweeps.config.spec import METRICS
from sweeps.tracking.model_entry import ModelEntry, digest, measure_of
from sweeps.tracking.views import PARENT, SCORE, RunContent, RunView, curves, figures_of


def view_of(
    folder: Location,
    name: str,
    tags: dict[str, str],
    started: float,
    entry: ModelEntry | None,
    tested: dict[str, float],
) -> RunView | None:
    """Return the view of the run in `folder`, once it has begun. One with an `entry` has finished."""
    if not (record := read_record(folder)):
        return None
    history, config = read_history(folder), resolved_config(record.config)
    times, epoch = [started, *(row["time"] for row in history)], int(history[-1]["epoch"]) if history else 0
    figures = figures_of(Cost(training_seconds=sum(row.get("seconds", 0) for row in history) or None))
    content = RunContent(
        name=name,
        started=min(times),
        ended=None if tags["state"] == "running" else max(times),
        params=settings.flat(config.model_dump()),
        points=[*curves(history), *((key, value, max(times), epoch) for key, value in tested.items())],
        tags=tags | {"command": record.command, "folder": str(folder), "data": record.inputs["data"]},
        figures=figures | ({SCORE: entry.score} if entry and entry.score is not None else {}),
    )

    def with_cost() -> RunContent:
        from graphter.bench.network import network_cost

        parameters, seconds = network_cost(config.model_copy(update={"device": "cpu"}))
        return replace(content, figures=content.figures | figures_of(Cost(parameters, embed_ms=1000 * seconds)))

    return RunView(PARENT, (content.tags, content.points, content.figures), with_cost if entry else lambda: content)


def _as_first_recorded(flat: settings.Tree) -> settings.Tree:
    """Drop the keys that an older run's record lacks, so that promoting it again finds its version."""
    later = WHERE_UNRECORDED | dict.fromkeys(f"data.{role}_column" for role in ("file", "label", "split"))
    later |= {"data.size": "auto", "data.part_field": None, "data.ignore_part": None}  # as an older file is loaded
    return {key: value for key, value in flat.items() if (key, value) not in later.items()}


def entry_of(folder: Location) -> ModelEntry:
    """Describe the model of a finished run. This loads it, so it needs its plug-ins."""
    from graphter.models.files import ENCODER_FILE, MODEL_FILE, fingerprint, load_encoder, load_model
    from graphter.runs.run_folder import inputs_of

    inputs, history = inputs_of(folder), read_history(folder)
    model = load_model(folder) if (folder / MODEL_FILE).is_file() else None
    encoder = model.encoder if model else load_encoder(folder)
    flat, metric = (
        settings.flat(encoder.config.model_dump()),
        METRICS[encoder.config.task][bool(model and model.balanced)],
    )
    if changed := [name for name, now in plugin_digests(encoder.config).items() if inputs.get(name, now) != now]:
        raise InputError(f"The {changed[0]} has changed since {folder} was made. Give --plugin the file as it was.")
    if not history and (model or not encoder.pretraining or encoder.pretraining.epochs):  # a budget may end the first
        raise InputError(f"{folder} has lost its {METRICS_FILE}. Repeat the command that made it, which restores that.")
    last = history[-1] if history else {}
    score = last.get(metric)
    return ModelEntry(
        owner=digest((fingerprint(model or encoder), _as_first_recorded(flat))),
        key=PARENT,
        title=f"the run {folder.name}",
        label="",
        listed_under=PARENT,
        encoder=folder / (MODEL_FILE if model else ENCODER_FILE),
        model=folder / MODEL_FILE if model else None,
        settings=flat,
        data=inputs["data"],
        classes=model.classes if model else [],
        findings={
            "Validation": "not measured; promote a probe's folder for that"
            if score is None
            else f"{score:.2%} ({metric[4:]}), from one run"
        },
        score=score,
        measure=measure_of(metric, flat, inputs["data"], int(last.get("folds", 1))),
    )
