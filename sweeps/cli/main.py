"""The subcommands of `graphter-sweep`. Each calls one function of `sweeps.api`, and prints its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from graphter.cli.arguments import AsJson, Plugins, Settings, given
from graphter.cli.keys_help import CONFIG, with_keys
from graphter.cli.output import add_version_option, exit_codes, model_address, new_app, show
from graphter.config.settings import split_arguments
from graphter.errors import RunError
from graphter.plugins.loading import load_plugins
from sweeps import api
from sweeps.analysis.results import SweepResult
from sweeps.config.loading import DEFAULT_PRESET, preset_names
from sweeps.ending import always_closed
from sweeps.isolation import in_this_process
from sweeps.report.terminal import print_best, print_listing, print_trials

app = new_app("Hyperparameter sweeps of graphter on Ray, tracked in MLflow.")
add_version_option(app)

Storage = Annotated[
    str | None,
    typer.Option(metavar="DIR_OR_URI", help="The folder or s3:// URI that holds the sweeps.  [default: ./runs]"),
]
Name = Annotated[str | None, typer.Argument(metavar="[NAME]", help="By default, the sweep that was run last.")]
_SPEC_HELP = (
    f"A YAML file or a preset ({', '.join(preset_names())}), then settings such as search.trials=32. "
    f"By default, {DEFAULT_PRESET}."
)
_WithKeys = with_keys("sweeps.config.sections:SweepSections", CONFIG)
SpecAndSettings = Annotated[list[str] | None, typer.Argument(metavar="[SPEC] [KEY=VALUE]...", help=_SPEC_HELP)]


@app.command(cls=_WithKeys)
def run(
    arguments: SpecAndSettings = None,
    storage: Storage = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Also resume the trials that failed.")] = False,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Run a sweep. The same command continues it, and a larger search.trials or .time_budget extends it."""
    with _command(as_json):
        load_plugins(plugins or ())
        result = api.run(*split_arguments(arguments), storage=storage, retry_failed=retry_failed)
    _show_everything(result, as_json)


@app.command("plan", cls=_WithKeys)
def show_plan(arguments: SpecAndSettings = None, plugins: Plugins = None, as_json: AsJson = False) -> None:
    """Time a few real steps, and say how long a sweep would take and how much memory."""
    with _command(as_json):
        load_plugins(plugins or ())
        found = api.plan(*split_arguments(arguments))
    from sweeps.estimate import print_plan

    show(found, as_json, lambda output: print_plan(found, output))


@app.command()
def status(name: Name = None, storage: Storage = None, as_json: AsJson = False) -> None:
    """Show a sweep's trials, best first, while it runs or afterwards."""
    with _command(as_json):
        result = api.load(name, storage=storage)
    _show_everything(result, as_json)


@app.command()
def stop(
    name: Name = None,
    storage: Storage = None,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Only ask, and return at once.")] = False,
    as_json: AsJson = False,
) -> None:
    """End a running sweep in good order with what it has. The command that started it continues it."""
    with _command(as_json):
        result = api.stop(name, storage=storage, wait=not no_wait)
    show(result, as_json, lambda output: None if no_wait else print_best(result, output))


@app.command("list")
def list_sweeps(storage: Storage = None, as_json: AsJson = False) -> None:
    """List a storage's sweeps with their best scores, from the one that was run last."""
    with _command(as_json):
        found = api.list_sweeps(storage=storage)
    show(found, as_json, lambda output: print_listing(found, output))


@app.command()
def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="A sweep's name, or the path or URI of its folder.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Another.")],
    storage: Storage = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Say whether one sweep's winner is better than another's, shape by shape."""
    with _command(as_json):
        found = api.compare(first, second, storage=storage, plugins=plugins or ())
    from sweeps.comparing import print_comparison

    show(found, as_json, lambda output: print_comparison(found, output))


@app.command()
def best(name: Name = None, storage: Storage = None, as_json: AsJson = False) -> None:
    """Show a sweep's best encoder, and how to load it."""
    with _command(as_json):
        result = api.load(name, storage=storage)
        if result.best is None:
            raise RunError(f"Sweep {result.name} has no complete trial. See `graphter-sweep status`.", result)
    show(result, as_json, lambda output: print_best(result, output))


@app.command("ui")
def open_ui(
    name: Name = None,
    storage: Storage = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Bring MLflow up to date with the sweeps, and serve its UI until Ctrl-C."""

    def announce(url: str) -> None:
        show({"url": url}, as_json, lambda output: output.print(f"MLflow UI: {url}"))

    with _command(as_json):
        api.ui(name, storage=storage, port=port, plugins=plugins or (), announce=announce)


@app.command()
def sync(name: Name = None, storage: Storage = None, plugins: Plugins = None, as_json: AsJson = False) -> None:
    """Fill in what MLflow is missing of a sweep, without training. Doing so twice adds nothing."""
    with _command(as_json):
        result = api.sync(name, storage=storage, plugins=plugins or ())

    def for_people(output: Console) -> None:
        state = "is being kept up to date by its driver" if result.left_to_driver else "is up to date"
        state = "stays deleted" if result.deleted else state
        output.print(f"Sweep {result.name} {state} in {result.tracking_uri}")
        if result.model_uri:
            output.print(f"Model: {model_address(result.model_uri, result.tracking_uri)}")
        if result.unregistered:
            output.print(f"The best model has no address, since {result.unregistered}.")
        for title, cause in (result.left_out or {}).items():
            output.print(f"The model of {title} is not logged: {cause}")

    show(result, as_json, for_people)


@app.command()
def report(
    name: Name = None,
    storage: Storage = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, the sweep's folder.")] = None,
    figures: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write the plots here, as PDF.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a sweep's report.html and trials.csv, while it runs or afterwards."""
    with _command(as_json):
        files = api.write_report(name, storage=storage, out=out, figures=figures)
    show(files, as_json, lambda output: output.print(*map(str, [files.report, files.csv, *files.figures]), sep="\n"))


@app.command("replay")
def show_replay(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME] [KEY=VALUE]...", help="A sweep, then the pruners' search.rungs or search.grace_steps."
        ),
    ] = None,
    storage: Storage = None,
    times: Annotated[int, typer.Option(min=2, max=10_000, help="How often each search is replayed.")] = 200,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Replay searches on a finished grid, and say what they find and how far early scores can be trusted."""
    with _command(as_json):
        found = api.replay_searches(*split_arguments(arguments), storage=storage, times=times, plugins=plugins or ())
    from sweeps.replay import print_replay

    show(found, as_json, lambda output: print_replay(found, output))


@app.command()
def promote(
    run_folder: Annotated[str, typer.Argument(metavar="RUN_FOLDER", help="That of a trial, a pretraining or a probe.")],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The registered model's name.")],
    storage: Annotated[
        str | None, typer.Option(metavar="DIR_OR_URI", help="Whose MLflow to use.  [default: the trial's, or ./runs]")
    ] = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Log and register the encoder of any trial or local run, and its predictor if it has a probe."""
    with _command(as_json):
        result = api.promote(run_folder, name, storage=storage, plugins=plugins or ())

    def for_people(output: Console) -> None:
        output.print(f"Model:      {model_address(result.model_uri, result.tracking_uri)}")
        if result.predictor_uri:
            output.print(f"Predictor:  {result.predictor_uri}")
        if not result.model_uri.endswith("@best"):
            output.print(
                "@best stays where it is: a person set it, or this model is not better on the same data and measure."
            )

    show(result, as_json, for_people)


@app.command()
def bench(
    arguments: Settings = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="FEATURE", help="Time this alone. It may be repeated.")
    ] = None,
    scale: Annotated[float, typer.Option(help="Multiplies the sizes of the large inputs.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="Of the generated shapes.")] = 0,
    storage: Annotated[str | None, typer.Option(metavar="DIR_OR_URI", help="Where proposals are timed.")] = None,
    as_json: AsJson = False,
) -> None:
    """Time every feature through the commands, Python, MLflow and ONNX, with its peak memory."""
    with _command(as_json):
        found = api.benchmark(given(arguments), only=only or (), scale=scale, seed=seed, storage=storage)
    from sweeps.bench.suite import print_benchmark

    show(found, as_json, lambda output: print_benchmark(found, output))


@contextmanager
def _command(as_json: bool) -> Iterator[None]:
    with always_closed(exit_codes(as_json)), in_this_process():
        yield


def _show_everything(result: SweepResult, as_json: bool) -> None:
    def for_people(output: Console) -> None:
        print_trials(result, output)
        print_best(result, output)

    show(result, as_json, for_people)
