"""Showing a storage's sweeps in the MLflow UI."""

from collections.abc import Callable
from contextlib import suppress

from rich.console import Console

from graphter.errors import RunError
from graphter.io.storage import Location
from sweeps.background import repeating
from sweeps.records import Sweep, sweeps_in
from sweeps.tracking import server, syncing
from sweeps.tracking.store import Store

_REFRESH_SECONDS = 30.0


def serve_ui(storage: Location, name: str | None, port: int, announce: Callable[[str], None], output: Console) -> None:
    """Bring MLflow up to date, `announce` the page of the sweep `name`, and serve until interrupted."""
    store = Store.existing(storage)
    only_promoted = name is None and not sweeps_in(storage) and store.is_in(storage)
    chosen = None if only_promoted else Sweep.find(storage, name)
    if store.folder is not None:
        server.check_port(port)
        output.print("Starting MLflow. Ctrl-C stops it.")
    sweeps = [Sweep.open(path) for path in sweeps_in(storage)]
    synced = {sweep.path: syncing.sync(sweep, store) for sweep in sweeps}
    for each in synced.values():
        if each.missing_plugin:
            output.print(f"The best model of {each.name} is not registered. {each.missing_plugin}")
    page = server.runs_page(synced[chosen.path].experiment_id, chosen.id) if chosen else "/#/models"
    if store.folder is None:  # a server, which has its own UI
        announce(store.public_uri.rstrip("/") + page)
        return

    def follow_live_sweeps() -> None:
        for sweep in sweeps:
            if synced[sweep.path].active:
                with suppress(RunError):
                    synced[sweep.path] = syncing.sync(Sweep.open(sweep.path), store)  # paused trials may have gone on

    log = store.folder / "mlflow.log"
    with (
        suppress(KeyboardInterrupt),
        server.serving(store, port, log) as (address, process),
        repeating(follow_live_sweeps, _REFRESH_SECONDS),
    ):
        announce(address + page)
        process.wait()
        raise RunError(f"The MLflow server stopped. See {log}.")
