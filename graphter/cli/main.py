"""The `graphter` command. Each command imports torch only once its settings have been accepted."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

import graphter
from graphter.cli.arguments import AsJson, Plugins, Settings, configured, given
from graphter.cli.data import app as data_app
from graphter.cli.inference import app as inference_app
from graphter.cli.keys_help import CONFIG, with_keys
from graphter.cli.output import (
    add_version_option,
    exit_codes,
    model_address,
    new_app,
    print_metrics,
    print_notes,
    show,
    table,
)
from graphter.cli.progress import terminal_reporter
from graphter.cli.show import app as show_app

if TYPE_CHECKING:
    from graphter.runs.tracking import Tracked

app = new_app("Self-supervised learning on point clouds, on one machine. For sweeps, see graphter-sweep.")
add_version_option(app)
app.add_typer(inference_app)
app.add_typer(data_app, name="data")
app.add_typer(show_app, name="show")

_OF_A_PROBE = ("task", "data.", "model.k", "probe.", "seed", "device", "precision", "options", "plugins")

Out = Annotated[Path, typer.Option(metavar="RUN", help="The run's folder. The same command again resumes it.")]
Track = Annotated[bool, typer.Option("--track", help="Log the settings, the curves and the model to MLflow.")]
Storage = Annotated[
    str | None, typer.Option(metavar="DIR_OR_URI", help="Whose MLflow to use. It implies --track.  [default: ./runs]")
]


@app.command(cls=with_keys(CONFIG))
def pretrain(
    out: Out,
    arguments: Settings = None,
    track: Track = False,
    storage: Storage = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Pretrain an encoder, without labels."""
    with exit_codes(as_json):
        changes = given(arguments, plugins)
        from graphter.config.run_record import stored_settings

        # pretrain.init brings defaults that only torch can read.
        unchecked = (
            {"model.k": 1} if isinstance(changes.get("pretrain"), dict) and changes["pretrain"].get("init") else {}
        )
        config = configured(unchecked, stored_settings(out, "pretrain", changes), changes)
        from graphter.runs import pretraining
        from graphter.runtime import workers

        with workers.torchrun_group(config.device, out), terminal_reporter() as reporter:
            result = pretraining.pretrain(changes, out, reporter, track=storage or track)

    def for_people(output: Console) -> None:
        if result.steps:
            output.print(f"The time budget ended after step {result.steps} of epoch {result.epochs + 1}.")
        reached = f"epoch {result.epochs}" if result.epochs else "those steps"
        guess = "" if result.guess_loss is None else f" (constant guess: {result.guess_loss:.4g})"
        output.print(f"Loss after {reached}: {result.loss:.4g}{guess}")
        output.print(f"Encoder: {result.encoder}")
        _print_tracking(result.tracking, output)

    show(result, as_json, for_people)


@app.command(cls=with_keys(CONFIG, only=_OF_A_PROBE))
def probe(
    encoder: Annotated[str, typer.Argument(metavar="ENCODER", help="A run's folder, an encoder file, or `random`.")],
    out: Out,
    arguments: Settings = None,
    test: Annotated[bool, typer.Option("--test", help="Also measure the test split.")] = False,
    track: Track = False,
    storage: Storage = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Fit a head for classes, parts or numbers to an encoder, and measure it."""
    with exit_codes(as_json):
        changes = given(arguments, plugins)
        from graphter.runs import probing
        from graphter.runtime import workers

        device = configured({"device": changes.get("device", "auto")}).device
        with workers.torchrun_group(device, out), terminal_reporter() as reporter:
            result = probing.probe(encoder, changes, out, reporter, test=test, track=storage or track)

    def for_people(output: Console) -> None:
        print_metrics(result.metrics, output)
        print_notes(result.notes, output)
        if result.folds > 1:
            output.print(
                f"Validation is {result.folds}-fold cross-validation. The model is fitted on all labels outside test."
            )
        output.print(f"Model: {result.model}")
        _print_tracking(result.tracking, output)

    show(result, as_json, for_people)


def _print_tracking(tracked: "Tracked | None", output: Console) -> None:
    if tracked and tracked.model_uri:
        output.print(f"In MLflow: {model_address(tracked.model_uri, tracked.tracking_uri)}")


@app.command()
def bench(
    arguments: Settings = None,
    threads: Annotated[int, typer.Option(min=1, help="CPU threads.")] = 1,
    repeats: Annotated[int, typer.Option(min=1, help="Steps for each form, within a minute. The best counts.")] = 3,
    compiled: Annotated[bool, typer.Option("--compile", help="Also time the dense form under torch.compile.")] = False,
    peer: Annotated[bool, typer.Option("--peer", help="Also time PyTorch Geometric's EdgeConv.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Also vary threads, k, points and the task.")] = False,
    as_json: AsJson = False,
) -> None:
    """Time a pretraining step against the dense form of EdgeConv.

    The step has the paper's size with pretrain.batch_size=4, unless settings change it. Its floor is its matrix
    products alone.
    """
    with exit_codes(as_json), terminal_reporter() as reporter:
        forms = {"compiled": compiled, "peer": peer, "everything": everything}
        result = graphter.benchmark(given(arguments), threads=threads, repeats=repeats, reporter=reporter, **forms)

    def spelled(value: float, figure: str = "seconds") -> str:
        return f"{value:.4g} s" if figure == "seconds" else f"{value / 1e6:,.0f} MB"

    def for_people(output: Console) -> None:
        output.print("One pretraining step: " + ", ".join(f"{key} {value}" for key, value in result["step"].items()))
        rows, floor = table("form", "time", "extra memory", "loss"), result["floor"]
        for name, form in result["forms"].items():
            rows.add_row(name, spelled(form["seconds"]), spelled(form["extra_bytes"], "bytes"), f"{form['loss']:.5f}")
        rows.add_row(f"floor ({floor['operations'] / 1e9:.3g} GFLOP)", spelled(floor["seconds"]))
        output.print(rows)
        output.print(
            f"{result['speedup']:.1f}× as fast, in 1/{result['memory_ratio']:.1f} of the extra memory, "
            f"at {result['floor_ratio']:.2f}× the floor"
        )
        if everything:
            rows = table("measure", "figures", "ratio")
            for each in result["ratios"]:
                figures = " ÷ ".join(spelled(each[side], each["figure"]) for side in ("above", "below"))
                rows.add_row(each["name"], figures, f"{each['ratio']:.3g}")
            output.print()
            output.print(rows)

    show(result, as_json, for_people)
