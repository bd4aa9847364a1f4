"""`graphter show`: pictures."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import graphter
from graphter.cli.arguments import AsJson, Plugins, Settings, configured, given
from graphter.cli.output import exit_codes, new_app, show
from graphter.cli.progress import terminal_reporter
from graphter.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

app = new_app("Draw transformations, segmentations and embeddings.")

Out = Annotated[Path, typer.Option(metavar="FILE", help="A .png, .pdf or .svg file.")]
Up = Annotated[Literal["y", "z"] | None, typer.Option(help="The data's vertical axis.  [default: data.up]")]
Split = Annotated[Literal["train", "val", "test"], typer.Option(help="Which shapes to draw.")]


@app.command()
def transforms(
    arguments: Settings = None,
    out: Out = Path("transforms.png"),
    shape: Annotated[int, typer.Option(min=0, help="The number of a training shape.")] = 0,
    up: Up = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Draw a cloud under each sampling and transformation, with the moved points marked."""
    with exit_codes(as_json):
        _check_format(out)
        config = configured(given(arguments, plugins))
        _save(graphter.show_transforms(config, shape, up), out, as_json)


@app.command()
def parts(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A segmentation probe's folder or model file.")],
    arguments: Settings = None,
    out: Out = Path("parts.png"),
    split: Split = "val",
    shapes: Annotated[int, typer.Option(min=1, max=32, help="How many shapes to draw.")] = 6,
    head: Annotated[Path | None, typer.Option(metavar="FILE", help="The head, if MODEL is the authors'.")] = None,
    up: Up = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Draw true and predicted parts, side by side."""
    with exit_codes(as_json):
        _check_format(out)
        changes = given(arguments, plugins)
        _save(graphter.show_parts(model, changes, split=split, count=shapes, head=head, up=up), out, as_json)


@app.command()
def embeddings(
    encoder: Annotated[str, typer.Argument(metavar="ENCODER", help="A run's folder, an encoder file, or `random`.")],
    arguments: Settings = None,
    out: Out = Path("embeddings.png"),
    split: Split = "val",
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Draw a 2-D map of the shapes' embeddings, coloured by class."""
    with exit_codes(as_json):
        _check_format(out)
        changes = given(arguments, plugins)
        with terminal_reporter() as reporter:
            figure = graphter.show_embeddings(encoder, changes, split=split, reporter=reporter)
        _save(figure, out, as_json)


def _check_format(out: Path) -> None:
    if out.suffix.lower() not in (".png", ".pdf", ".svg") or out.is_dir():
        raise InputError(f"--out {out} is not a picture's name. Give a file that ends in .png, .pdf or .svg.")


def _save(figure: "Figure", out: Path, as_json: bool) -> None:
    from graphter.visualization import plots

    plots.save(figure, out)
    show({"picture": out.absolute()}, as_json, lambda output: output.print(f"Picture: {out.absolute()}"))
