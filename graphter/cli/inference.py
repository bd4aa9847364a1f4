"""The commands that use a finished encoder or model: embed, similar, predict, evaluate and export."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich.console import Console

import graphter
from graphter.cli.arguments import AsJson, Plugins, Settings, SkipBad, Source, given
from graphter.cli.output import console, exit_codes, new_app, print_lines, print_metrics, print_notes, print_rows, show
from graphter.cli.progress import terminal_reporter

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
    append: Annotated[bool, typer.Option("--append", help="Keep its shapes, and add new or changed ones.")] = False,
    per_point: Annotated[
        bool, typer.Option("--per-point", help="Each sampled point's features, and `points`.")
    ] = False,
    split: Split = None,
    up: Up = None,
    skip_bad: SkipBad = False,
    device: Device = "auto",
    k: Neighbours = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Write a vector for each shape."""
    with exit_codes(as_json), terminal_reporter() as reporter:
        network = graphter.load_encoder(encoder, k, plugins or ())
        choices: dict[str, Any] = {"split": split, "up": up, "skip_bad": skip_bad, "device": device}
        found = graphter.embed(
            network, inputs, out=out, append=append, per_point=per_point, reporter=reporter, **choices
        )
    size = found.features.shape
    result: dict[str, Any] = {"features": found.file, "shape": size}
    result |= {"skipped": found.skipped, "passed_over": found.passed_over}
    result |= {"added": found.added, "replaced": found.replaced} if append else {}
    changes = f"  ({found.added:,} added, {found.replaced:,} replaced)" * append
    _show(result, found.skipped, as_json, lambda output: output.print(f"Features: {found.file}  {size}{changes}"))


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
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Find the embedded shapes that are most like each query."""
    with exit_codes(as_json), terminal_reporter() as reporter:
        network = graphter.load_encoder(encoder, k, plugins or ())
        choices: dict[str, Any] = {"split": split, "up": up, "skip_bad": skip_bad, "device": device}
        result = graphter.similar(network, queries, gallery, top=top, reporter=reporter, **choices)

    def for_people(output: Console) -> None:
        for query in result.queries:
            print_lines([query.name, *(f"  {match.similarity:6.3f}  {match.name}" for match in query.matches)], output)

    _show(result, result.skipped, as_json, for_people)


@app.command()
def predict(
    model: ModelPath,
    inputs: Given,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For predictions.csv, or the files with parts.  [parts: ./predictions]"),
    ] = None,
    category: Annotated[
        str | None, typer.Option(metavar="NAME", help="For parts: what the shapes are, unless their folders say so.")
    ] = None,
    ply: Annotated[bool, typer.Option("--ply", help="For parts: coloured PLY files, whatever the inputs are.")] = False,
    split: Split = None,
    up: Up = None,
    skip_bad: SkipBad = False,
    device: Device = "auto",
    head: Head = None,
    k: Neighbours = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Give each shape its class or its number, or label its parts."""
    with exit_codes(as_json), terminal_reporter() as reporter:
        network = graphter.load_model(model, head, k, plugins or ())
        out = out or (Path("predictions") if network.parts else None)
        choices: dict[str, Any] = {"split": split, "up": up, "skip_bad": skip_bad, "device": device}
        result = graphter.predict(network, inputs, out=out, category=category, ply=ply, reporter=reporter, **choices)

    def for_people(output: Console) -> None:
        columns = {"label": "{}", "probability": "{:.1%}"} if network.value_scale is None else {"value": "{:.6g}"}
        columns = {"category": "{}", "file": "{}"} if network.parts else columns
        rows = []
        for each in result.predictions:
            answer = (form.format(getattr(each, column)) for column, form in columns.items())
            rows.append([each.name, *answer, {True: "true", False: "false", None: "unknown"}[each.familiar]])
        print_rows(["shape", *columns, "familiar"], rows, output)
        if unfamiliar := sum(each.familiar is False for each in result.predictions):
            output.print(f"Not familiar: {unfamiliar:,} of {len(result.predictions):,}. Doubt those answers.")

    _show(result, result.skipped, as_json, for_people)


@app.command()
def evaluate(
    model: ModelPath,
    source: Source,
    arguments: Settings = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="For a page on the mistakes, and its tables.")] = None,
    split: Annotated[
        Literal["train", "val", "test", "all"] | None,
        typer.Option(help="By default test, or all of a new source that states no splits."),
    ] = None,
    up: Up = None,
    head: Head = None,
    k: Neighbours = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on labelled shapes."""
    with exit_codes(as_json), terminal_reporter() as reporter:
        changes = given(arguments, plugins)
        network = graphter.load_model(model, head, k)
        result = graphter.evaluate(network, source, changes, out=out, split=split, up=up, reporter=reporter)

    def for_people(output: Console) -> None:
        output.print(f"Shapes: {result.shapes:,} ({result.split})")
        print_metrics(result.metrics, output)
        print_notes(result.notes, output)
        if seen := result.seen_shapes or 0:
            output.print(f"{seen:,} of them helped to fit or choose the model, so the scores are optimistic.")
        if result.unseen_metrics:
            output.print(f"The other {result.shapes - seen:,} score:")
            print_metrics(result.unseen_metrics, output)
        if result.seen is None:
            output.print("The model's own data is out of reach, so it is unknown whether it has seen these shapes.")
        if result.page:
            output.print(f"Mistakes: {result.page}")

    show(result, as_json, for_people)


@app.command()
def export(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A run's or a probe's folder, or its file.")],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The file to write.")],
    encoder: Annotated[bool, typer.Option("--encoder", help="Leave out the head, and give embeddings.")] = False,
    head: Head = None,
    k: Neighbours = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Write an encoder or a model as ONNX, checked with ONNX Runtime."""
    with exit_codes(as_json):
        from graphter.models.files import load_encoder, load_network

        network = load_encoder(model, k, plugins or ()) if encoder else load_network(model, head, k, plugins or ())
        result = graphter.export(network, out)

    def for_people(output: Console) -> None:
        for role, tensors in (("Input", result.inputs), ("Output", result.outputs)):
            for name, shape in tensors.items():
                output.print(f"{role}: {name} ({', '.join(map(str, shape))})")
        output.print(f"Checked: ONNX Runtime differs from torch by at most {result.difference:.2g}")
        output.print(f"Exported: {result.file}")

    show(result, as_json, for_people)


def _show(result: object, skipped: list[str], as_json: bool, for_people: Callable[[Console], None]) -> None:
    for line in skipped:
        console(sys.stderr).print(f"Left out {line}.")
    show(result, as_json, for_people)
