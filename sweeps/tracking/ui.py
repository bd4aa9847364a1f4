"""Showing a storage's sweeps in the MLflow UI."""

import time
from collections.abc import Callable
from contextlib import suppress

from rich.console import Console

from graphter.errors import InputError, RunError
from graphter.io.storage import Location
from sweeps.background import repeating
from sweeps.records import Sweep, sweeps_in
from sweeps.tracking import server, syncing
from sweeps.tracking.store import LOCAL_RUNS, Store

_LOOK_SECONDS, _REFRESH_SECONDS = 2.0, 30.0


class _Copies:
    """The storage's sweeps in one store. One that cannot be copied is named, and keeps no other out."""

    def __init__(self, storage: Location, store: Store, output: Console) -> None:
        from sweeps.tracking.client.experiment import open_store

        self._storage, self._store, self._output = storage, store, output
        with syncing.plain_errors(store):
            self.client = open_store(store)
        self.synced: dict[Location, tuple[Sweep, syncing.SyncResult]] = {}
        self.errors: dict[Location, Exception] = {}
        self._registry: object = None
        self._refreshed = time.monotonic()

    def copy(self, path: Location) -> None:
        try:
            sweep = Sweep.open(path)
            self.synced[path] = sweep, syncing.sync(sweep, self._store)
        except (InputError, RunError, OSError) as error:
            if path not in self.errors:
                self._output.print(f"Sweep {path.name} is left out: {error}")
            self.errors[path] = error

    def follow(self) -> None:
        """Describe at once what a person registers or gives an alias, and copy the running sweeps now and then."""
        from sweeps.tracking.client.descriptions import describe_registry, state_of_registry

        if (registry := state_of_registry(self.client)) != self._registry:
            describe_registry(self.client, self._store)
            self._registry = registry
        if time.monotonic() - self._refreshed >= _REFRESH_SECONDS:
            for path in sweeps_in(self._storage):
                if path not in self.errors.keys() | self.synced.keys() or (
                    path in self.synced and self.synced[path][1].active
                ):
                    self.copy(path)
            self._refreshed = time.monotonic()


def serve_ui(storage: Location, name: str | None, port: int, announce: Callable[[str], None], output: Console) -> None:
    """Bring MLflow up to date, `announce` the page of the sweep `name`, and serve until interrupted."""
    store, paths = Store.existing(storage), sweeps_in(storage)
    if name or not (paths or store.is_in(storage)):
        Sweep.find(storage, name)
    if store.folder is not None:
        server.check_port(port)
        output.print("Starting MLflow. Ctrl-C stops it.")
    copies = _Copies(storage, store, output)
    for path in paths:
        copies.copy(path)
    if copies.errors and (storage / name in copies.errors if name else not copies.synced):
        raise copies.errors[storage / name if name else paths[-1]]
    for _, each in copies.synced.values():
        if cause := each.missing_plugin or each.unregistered:
            output.print(f"The best model of {each.name} is not registered: {cause}")
    shown = [each for path, each in copies.synced.items() if name in (None, path.name) and not each[1].deleted]
    if shown:
        page = server.runs_page(shown[-1][1].experiment_id, shown[-1][0].id)
    else:
        local = copies.client.get_experiment_by_name(LOCAL_RUNS)
        page = server.runs_page(local.experiment_id) if local and local.lifecycle_stage == "active" else "/#/models"
    if store.folder is None:  # a server, which has its own UI
        announce(store.public_uri.rstrip("/") + page)
        return
    log = store.folder / "mlflow.log"
    with (
        suppress(KeyboardInterrupt),
        server.serving(store, port, log) as (address, process),
        repeating(copies.follow, _LOOK_SECONDS),
    ):
        announce(address + page)
        process.wait()
        raise RunError(f"The MLflow server stopped. See {log}.")
