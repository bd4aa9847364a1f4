"""The commands that use a finished encoder or model: embed, similar, predict and evaluate."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.console import Console

from graphter.cli.arguments import AsJson, Settings, SkipBad, Source, configured, given
from graphter.cli.output import console, exit_codes, new_app, print_metrics, print_notes, show, table
from graphter.cli.progress import terminal_reporter
from graphter.errors import InputError
from graphter.runtime.reporter import Reporter

if TYPE_CHECKING:
    import torch

    from graphter.inference.inputs import Inputs
    from graphter.models.encoder import Encoder

app = new_app("")

EncoderPath = Annotated[str, typer.Argument(metavar="ENCODER", help="A run's folder, or an encoder or model file.")]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A probe's folder, or its model file.")]
Given = Annotated[list[str], typer.Argument(metavar="INPUT...", help="Files, folders, or data sets.")]
Split = Annotated[
    Literal["train", "val", "test"] | None, typer.Option(help="Only these shapes of a prepared or HDF5 set.")
]
Up = Annotated[
    Literal["y", "z"] | None, typer.Option(help="The inputs' vertical axis, if it is not the training data's.")
]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Neighbours = Annotated[
    int | None, typer.Option("--k", min=1, help="Neighbours, for the authors' files, which store none.")
]
Head = Annotated[Path | None, typer.Option(metavar="FILE", help="The head, if MODEL is the authors' backbone.")]


@app.command()
def embed(
    encoder: EncoderPath,
    inputs: Given,
    out: Annotated[Path, typer.Option(metavar="FILE.npz", help="It gets the arrays `features` and `names`.")],
    per_point: Annotated[
        bool, typer.Option("--per-point", help="Each sampled point's features, and `points`.")
    ] = False,
    split: Split = None,
    up: Up = None,
    skip_bad: SkipBad = False,
    device: Device = "auto",
    k: Neighbours = None,
    as_json: AsJson = False,
) -> None:
    """Write a vector for each shape."""
    with exit_codes(as_json), terminal_reporter() as reporter:
        from graphter.inference.embeddings import check_output, write_features
        from graphter.models.files import load_encoder

        check_output(out)
        network = load_encoder(encoder, k).to(_device(device))
        shapes, skipped, passed_over = _open(inputs, network, split, up, skip_bad, reporter)
        size = write_features(out, network, shapes, per_point, reporter)
    result = {"features": out.absolute(), "shape": size, "skipped": skipped, "passed_over": passed_over}
    show(result, as_json, lambda output: output.print(f"Features: {out.absolute()}  {tuple(size)}"))


@app.command()
def similar(
    encoder: EncoderPath,
    queries: Annotated[list[str], typer.Argument(metavar="QUERY...", help="Files, folders, or data sets.")],
    gallery: Annotated[Path, typer.Option("--in", metavar="FILE.npz", help="What `graphter embed` wrote.")],
    top: Annotated[int, typer.Option(min=1, help="How many to show for each query.")] = 5,
    split: Split = None,
    up: Up = None,
    skip_bad: SkipBad = False,
    device: Device = "auto",
    k: Neighbours = None,
    as_json: AsJson = False,
) -> None:
    """Find the embedded shapes that are most like each query."""
    with exit_codes(as_json), terminal_reporter() as reporter:
        from graphter.inference.embeddings import Gallery
        from graphter.models.files import load_encoder

        network = load_encoder(encoder, k).to(_device(device))
        embedded, results = Gallery(gallery, network), []
        shapes, skipped, passed_over = _open(queries, network, split, up, skip_bad, reporter)
        for done, shape in enumerate(shapes, 1):
            results.append({"name": shape.name, "matches": embedded.most_like(shape, top)})
            reporter.progress("comparing", done, len(shapes))
    result: dict[str, Any] = {"queries": results, "skipped": skipped, "passed_over": passed_over}

    def for_people(output: Console) -> None:
        for query in result["queries"]:
            output.print(query["name"])
            for match in query["matches"]:
                output.print(f"  {match['similarity']:6.3f}  {match['name']}")

    show(result, as_json, for_people)


@app.command()
def predict(
    model: ModelPath,
    inputs: Given,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For predictions.csv, or for parts, PLY files.  [parts: ./predictions]"),
    ] = None,
    category: Annotated[
        str | None, typer.Option(metavar="NAME", help="For parts: what the shapes are, unless their folders say so.")
    ] = None,
    split: Split = None,
    up: Up = None,
    skip_bad: SkipBad = False,
    device: Device = "auto",
    head: Head = None,
    k: Neighbours = None,
    as_json: AsJson = False,
) -> None:
    """Name each shape's class, or colour its parts."""
    with exit_codes(as_json), terminal_reporter() as reporter:
        from graphter.inference.predictions import classify, segment
        from graphter.models.files import load_model

        network = load_model(model, head, k).to(_device(device))
        if category and network.parts is None:
            raise InputError(f"--category is for models of parts, and {model} classifies whole shapes. Leave it out.")
        if out and out.is_file():
            raise InputError(f"--out {out} is a file. Give a folder.")
        shapes, skipped, passed_over = _open(inputs, network.encoder, split, up, skip_bad, reporter)
        if network.parts is None:
            predictions = classify(network, shapes, out, reporter)
        else:
            predictions = segment(network, shapes, out or Path("predictions"), category, reporter)

    def for_people(output: Console) -> None:
        columns = ("label", "probability") if network.parts is None else ("category", "file")
        rows = table("shape", *columns, "familiar")
        for each in predictions:
            last = str(each["file"]) if "file" in each else f"{each['probability']:.1%}"
            rows.add_row(
                each["name"], each[columns[0]], last, {True: "true", False: "false", None: "unknown"}[each["familiar"]]
            )
        output.print(rows)
        if unfamiliar := sum(each["familiar"] is False for each in predictions):
            output.print(f"Not familiar: {unfamiliar:,} of {len(predictions):,}. Doubt those answers.")

    show({"predictions": predictions, "skipped": skipped, "passed_over": passed_over}, as_json, for_people)


@app.command()
def evaluate(
    model: ModelPath,
    source: Source,
    arguments: Settings = None,
    split: Annotated[
        Literal["train", "val", "test", "all"] | None,
        typer.Option(help="By default test, or all of a new source that states no splits."),
    ] = None,
    up: Up = None,
    head: Head = None,
    k: Neighbours = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on labelled shapes."""
    with exit_codes(as_json), terminal_reporter() as reporter:
        changes = given(arguments)
        from graphter.data.folders.listing import note_passed_over
        from graphter.inference import evaluation
        from graphter.models.files import load_model

        network = load_model(model, head, k)
        config = evaluation.settings_for(network, source, changes, split)
        if up and config.data.up not in (None, up):
            raise InputError(f"--up {up} and data.up={config.data.up} disagree. Give one of them.")
        result = evaluation.evaluate(network, config, split, up, reporter)
        note_passed_over(result["passed_over"])

    def for_people(output: Console) -> None:
        output.print(f"Shapes: {result['shapes']:,} ({result['split']})")
        print_metrics(result["metrics"], output)
        print_notes(result["notes"], output)
        if result["seen"]:
            output.print(
                f"{result['seen_shapes']:,} of them helped to fit or choose the model, so the scores are optimistic."
            )
        if result["unseen_metrics"]:
            output.print(f"The other {result['shapes'] - result['seen_shapes']:,} score:")
            print_metrics(result["unseen_metrics"], output)
        if result["seen"] is None:
            output.print(
                "The model's own data is out of reach, so it is unknown whether it was fitted on these shapes."
            )

    show(result, as_json, for_people)


def _device(name: str) -> "torch.device":
    from graphter.runtime.workers import pick_device

    return pick_device(configured({"device": name}).device)


def _open(
    names: list[str], encoder: "Encoder", split: str | None, up: Up, skip_bad: bool, reporter: Reporter
) -> "Inputs":
    from graphter.data.folders.listing import note_passed_over
    from graphter.inference.inputs import open_inputs

    inputs = open_inputs(names, encoder, split, skip_bad, reporter, up)
    note_passed_over(inputs.passed_over)
    for line in inputs.skipped:
        console(sys.stderr).print(f"Left out {line}.")
    return inputs
