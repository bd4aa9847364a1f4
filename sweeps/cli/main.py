"""The `graphter-sweep` command. Ray, MLflow and torch are imported only once the input has been accepted."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from graphter.cli.arguments import AsJson
from graphter.cli.output import add_version_option, console, exit_codes, new_app, show
from graphter.cli.progress import terminal_reporter
from graphter.config import settings
from graphter.errors import RunError
from graphter.io.storage import Location, locate
from sweeps.background import repeating
from sweeps.config.loading import DEFAULT_PRESET, load_spec, preset_names
from sweeps.config.sections import checked_name
from sweeps.execution import ray_session
from sweeps.records import Sweep, sweeps_in
from sweeps.report.terminal import print_best, print_trials, summarise
from sweeps.tracking import server, syncing
from sweeps.tracking.store import Store

app = new_app("Hyperparameter sweeps of graphter on Ray, tracked in MLflow.")
add_version_option(app)

Storage = Annotated[
    str | None,
    typer.Option(metavar="DIR_OR_URI", help="The folder or s3:// URI that holds the sweeps.  [default: ./runs]"),
]
Name = Annotated[str | None, typer.Argument(metavar="[NAME]", help="By default, the sweep that was run last.")]
_UI_REFRESH_SECONDS = 30.0
_SPEC_HELP = (
    f"A YAML file or a preset ({', '.join(preset_names())}), then settings such as search.trials=32. "
    f"By default, {DEFAULT_PRESET}."
)
SpecAndSettings = Annotated[list[str] | None, typer.Argument(metavar="[SPEC] [KEY=VALUE]...", help=_SPEC_HELP)]


@app.command()
def run(
    arguments: SpecAndSettings = None,
    storage: Storage = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Also resume the trials that failed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run a sweep. The same command continues it, and a larger search.trials extends it."""
    with exit_codes(as_json):
        ray_session.require_lasting_storage(storage)
        folder = _folder(storage)
        spec = load_spec(*settings.split_arguments(arguments), folder)
        from sweeps.driver import run_sweep

        summary = summarise(run_sweep(spec, folder, retry_failed))
        if summary["best"] is None:
            first = next((trial for trial in summary["trials"] if trial["error"]), None)
            if first is None:  # imported trials can set a bar that no new one clears
                raise RunError("Every trial was pruned. Raise search.trials.", summary)
            raise RunError(f"Every trial failed. Trial {first['number']}: {first['error']}", summary)
    _show_everything(summary, as_json)


@app.command("plan")
def show_plan(arguments: SpecAndSettings = None, as_json: AsJson = False) -> None:
    """Time a few real steps, and say how long a sweep would take and how much memory."""
    with exit_codes(as_json):
        spec = load_spec(*settings.split_arguments(arguments))
        console(sys.stderr).print("Timing a few steps.")
        from sweeps.estimate import plan, print_plan

        with terminal_reporter() as reporter:
            found = plan(spec, reporter)
    show(found, as_json, lambda output: print_plan(found, output))


@app.command()
def status(name: Name = None, storage: Storage = None, as_json: AsJson = False) -> None:
    """Show a sweep's trials, best first, while it runs or afterwards."""
    with exit_codes(as_json):
        summary = summarise(Sweep.find(_folder(storage), name))
    _show_everything(summary, as_json)


@app.command()
def best(name: Name = None, storage: Storage = None, as_json: AsJson = False) -> None:
    """Show a sweep's best encoder, and how to load it."""
    with exit_codes(as_json):
        summary = summarise(Sweep.find(_folder(storage), name))
        if summary["best"] is None:
            raise RunError(f"Sweep {summary['name']} has no complete trial. See `graphter-sweep status`.", summary)
    show(summary, as_json, lambda output: print_best(summary, output))


@app.command("ui")
def open_ui(
    name: Name = None,
    storage: Storage = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
    as_json: AsJson = False,
) -> None:
    """Bring MLflow up to date with the sweeps, and serve its UI until Ctrl-C."""

    def announce(url: str) -> None:
        show({"url": url}, as_json, lambda output: output.print(f"MLflow UI: {url}"))

    with exit_codes(as_json):
        folder = _folder(storage)
        store = Store.existing(folder)
        only_promoted = name is None and not sweeps_in(folder) and store.is_in(folder)
        chosen = None if only_promoted else Sweep.find(folder, name)
        if store.folder is not None:
            server.check_port(port)
            console(sys.stderr).print("Starting MLflow. Ctrl-C stops it.")
        sweeps = [Sweep.open(path) for path in sweeps_in(folder)]
        synced = {sweep.path: syncing.sync(sweep, store) for sweep in sweeps}
        page = server.runs_page(synced[chosen.path]["experiment_id"], chosen.id) if chosen else "/#/models"
        if store.folder is None:  # a server, which has its own UI
            announce(store.public_uri.rstrip("/") + page)
            return

        def follow_live_sweeps() -> None:
            for sweep in sweeps:
                if synced[sweep.path]["active"]:
                    with suppress(RunError):
                        synced[sweep.path] = syncing.sync(sweep, store)

        log = store.folder / "mlflow.log"
        with (
            suppress(KeyboardInterrupt),
            server.serving(store, port, log) as (address, server),
            repeating(follow_live_sweeps, _UI_REFRESH_SECONDS),
        ):
            announce(address + page)
            server.wait()
            raise RunError(f"The MLflow server stopped. See {log}.")


@app.command()
def sync(name: Name = None, storage: Storage = None, as_json: AsJson = False) -> None:
    """Fill in what MLflow is missing of a sweep, without training. Doing so twice adds nothing."""
    with exit_codes(as_json):
        folder = _folder(storage)
        sweep, store = Sweep.find(folder, name), Store.existing(folder)
        result = {**syncing.sync(sweep, store), "tracking_uri": store.public_uri}

    def for_people(output: Console) -> None:
        state = "is being kept up to date by its driver" if result["left_to_driver"] else "is up to date"
        output.print(f"Sweep {result['name']} {state} in {store.public_uri}")
        if result["model_uri"]:
            output.print(f"Model: {result['model_uri']}")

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
    with exit_codes(as_json):
        folder = _folder(storage)
        sweep = Sweep.find(folder, name)
        from sweeps.report.files import write_report

        result = write_report(sweep, out.absolute() if out else sweep.path, figures and figures.absolute())
        if out is None:
            try:
                syncing.sync(sweep, Store.existing(folder))
            except RunError as error:
                console(sys.stderr).print(f"The report is not in MLflow yet. {error}")

    def for_people(output: Console) -> None:
        for path in (result["report"], result["csv"], *result["figures"]):
            output.print(str(path))

    show(result, as_json, for_people)


@app.command("replay")
def show_replay(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME] [KEY=VALUE]...", help="A sweep, then ASHA's search.rungs or search.grace_steps."
        ),
    ] = None,
    storage: Storage = None,
    times: Annotated[int, typer.Option(min=2, max=10_000, help="How often each search is replayed.")] = 200,
    as_json: AsJson = False,
) -> None:
    """Replay searches on a finished grid, and say what they find and how far early scores can be trusted."""
    with exit_codes(as_json):
        name, changes = settings.split_arguments(arguments)
        sweep = Sweep.find(_folder(storage), name)
        from sweeps.replay import print_replay, replay

        with terminal_reporter() as reporter:
            found = replay(sweep, changes, times, reporter)
    show(found, as_json, lambda output: print_replay(found, output))


@app.command()
def promote(
    run_folder: Annotated[str, typer.Argument(metavar="RUN_FOLDER", help="That of a trial, a pretraining or a probe.")],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The registered model's name.")],
    storage: Annotated[
        str | None, typer.Option(metavar="DIR_OR_URI", help="Whose MLflow to use.  [default: the trial's, or ./runs]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Log and register the encoder of any trial or local run, and its predictor if it has a probe."""
    with exit_codes(as_json):
        name, folder = checked_name(name, "--name"), _folder(run_folder, "RUN_FOLDER")
        from sweeps.tracking.promotion import promote_run, promote_trial

        if held := Sweep.holding(folder):
            result = promote_trial(*held, name, Store.existing(_folder(storage) if storage else held[0].path.parent))
        else:
            home = _folder(storage)
            result = promote_run(folder, name, Store.existing(home) if sweeps_in(home) else Store.of(home, local=True))

    def for_people(output: Console) -> None:
        output.print(f"Model:      {result['model_uri']}  with MLFLOW_TRACKING_URI={result['tracking_uri']}")
        if result["predictor_uri"]:
            output.print(f"Predictor:  {result['predictor_uri']}")
        if not result["model_uri"].endswith("@best"):
            output.print(
                "@best stays where it is: a person set it, or this model is not better on the same data and measure."
            )

    show(result, as_json, for_people)


def _folder(storage: str | None, argument: str = "--storage") -> Location:
    place = locate(storage or "runs", argument)
    return place.resolve() if isinstance(place, Path) else place


def _show_everything(summary: dict[str, Any], as_json: bool) -> None:
    def for_people(output: Console) -> None:
        print_trials(summary, output)
        print_best(summary, output)

    show(summary, as_json, for_people)
