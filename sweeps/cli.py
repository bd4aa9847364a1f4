"""The `graphter-sweep` command. Ray, MLflow and torch are imported only once the input has been accepted."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from graphter import settings
from graphter.cli.output import AsJson, console, exit_codes, new_app, show
from graphter.errors import InputError, RunError
from sweeps import ray_session, ui
from sweeps.records import Sweep
from sweeps.spec import DEFAULT_PRESET, load_spec, preset_names
from sweeps.summary import print_best, print_trials, summarise
from sweeps.tracking_store import Store

app = new_app("Hyperparameter sweeps of graphter on Ray, tracked in MLflow.")

Storage = Annotated[
    str | None, typer.Option(metavar="DIR", help="The folder that holds the sweeps.  [default: ./runs]")
]
Name = Annotated[str | None, typer.Argument(metavar="[NAME]", help="By default, the sweep that was run last.")]
_SPEC_HELP = (
    f"A YAML file or a preset ({', '.join(preset_names())}), then settings such as search.trials=32. "
    f"By default, {DEFAULT_PRESET}."
)


@app.command()
def run(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[SPEC] [KEY=VALUE]...", help=_SPEC_HELP)] = None,
    storage: Storage = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Also resume the trials that failed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run a sweep. The same command continues it, and a larger search.trials extends it."""
    with exit_codes(as_json):
        spec = load_spec(*settings.split_arguments(arguments))
        if ray_session.in_job() and not Path(storage or "").is_absolute() and "://" not in (storage or ""):
            raise InputError(
                "A Ray job runs in a temporary folder, where results would be lost. "
                "Give --storage the absolute path of a folder that every node shares."
            )
        folder = _folder(storage)
        from sweeps.driver import run_sweep

        summary = summarise(run_sweep(spec, folder, retry_failed))
        if summary["best"] is None:
            first = next(trial for trial in summary["trials"] if trial["error"])
            raise RunError(f"Every trial failed. Trial {first['number']}: {first['error']}", summary)
    _show_everything(summary, as_json)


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
        sweep, store = Sweep.find(folder, name), Store.existing(folder)
        if store.folder is None:  # a server, which has its own UI
            announce(store.public_uri.rstrip("/") + ui.refresh(folder, sweep, store))
            return
        ui.check_port(port)
        console(sys.stderr).print("Starting MLflow. Ctrl-C stops it.")
        page, log = ui.refresh(folder, sweep, store), store.folder / "mlflow.log"
        with suppress(KeyboardInterrupt), ui.serving(store, port, log) as (address, server):
            announce(address + page)
            server.wait()
            raise RunError(f"The MLflow server stopped. See {log}.")


def _folder(storage: str | None) -> Path:
    if storage and "://" in storage:
        raise InputError("--storage is an address, and only folders can hold sweeps. Give a local or shared folder.")
    return Path(storage or "runs").expanduser().resolve()


def _show_everything(summary: dict[str, Any], as_json: bool) -> None:
    def for_people(output: Console) -> None:
        print_trials(summary, output)
        print_best(summary, output)

    show(summary, as_json, for_people)
