"""One driver for each sweep, on any storage. S3 has no locks, so a driver keeps renewing a file of its own."""

import os
import signal
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from graphter.config.settings import Section
from graphter.errors import InputError, RunError
from graphter.io.storage import Format, Location, entries, write_atomically
from sweeps.background import repeating
from sweeps.records.reading import as_a, read_if_whole

RENEWAL_SECONDS, LEASE_SECONDS = 3.0, 30.0
_STALE_SECONDS = 600.0  # a claim that the storage says is this old is not watched for a renewal
_CLAIM = Format("graphter.claim", 1)
_FOLDER = ".drivers"


class Claim(Section):
    """A driver's notice that it works on a sweep, or is about to."""

    host: str
    pid: int
    born: float  # when that process started, since ids are reused
    scope: str  # equal where `pid` means the same process and the folder is not a copy
    tracking: str  # the MLflow store that this driver keeps up to date
    renewed: float
    held: bool = True  # false while the driver is still looking for others


@contextmanager
def claimed(folder: Location, tracking: str) -> Iterator[Location]:
    """Keep other drivers out of the sweep's `folder`. Yields the claim's file."""
    path, process = folder / _FOLDER / f"{uuid.uuid4().hex}.json", psutil.Process()
    own = {"host": socket.gethostname(), "pid": process.pid, "born": process.create_time(), "scope": _scope(folder)}
    lost = held = False

    def write() -> None:
        _CLAIM.write_json(path, {**own, "tracking": tracking, "renewed": time.time(), "held": held})

    def renew() -> None:
        nonlocal lost
        if not lost and path.is_file():
            write()
        elif not lost:  # this process was paused or cut off for so long that another took over
            lost = True
            os.kill(process.pid, signal.SIGTERM)

    try:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write()  # before looking: of two drivers that start together, at least one sees the other
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror or error}. Use another --storage.") from None
        with repeating(renew, RENEWAL_SECONDS):
            _wait_until_alone(folder, path)
            held = True
            write()
            yield path
    except KeyboardInterrupt:
        if lost:
            raise RunError(f"Another driver has taken over {folder}, so this one stopped.") from None
        raise
    finally:
        with suppress(OSError):
            path.unlink(missing_ok=True)
            stop_request(path).unlink(missing_ok=True)


def stop_request(claim: Location) -> Location:
    """Return the file that asks the driver of this claim, and no later one, to end its sweep."""
    return claim.parent / claim.name.replace(".json", ".stop")


def ask_to_stop(folder: Location) -> bool:
    """Ask the sweep's driver to end it, and tell whether there is one."""
    live = _live_claims(folder)
    for path in live:
        write_atomically(stop_request(path), "")
    return bool(live)


def live_claim(folder: Location) -> Claim | None:
    """Return the claim of the driver which is working on the sweep, as far as can be told without waiting."""
    return next(iter(_live_claims(folder).values()), None)


def _live_claims(folder: Location) -> dict[Location, Claim]:
    def is_live(claim: Claim) -> bool:
        return _is_running(claim) if claim.scope == _scope(folder) else time.time() - claim.renewed < LEASE_SECONDS

    return {path: claim for path, claim in _claims(folder).items() if is_live(claim)}


def _wait_until_alone(folder: Location, own: Location) -> None:
    """Return once `own` is the only live claim. Of drivers that start together, the first by name stays."""
    while others := {path: claim for path, claim in _claims(folder).items() if path != own}:
        for path, claim in others.items():
            if not _is_alive(folder, path, claim, own):
                path.unlink(missing_ok=True)
            elif claim.held or path.name < own.name:
                raise InputError(
                    f"{folder} is in use by another process ({claim.pid} on {claim.host}). "
                    "Wait for it, or use another name=."
                )
        time.sleep(RENEWAL_SECONDS / 30)


def _is_alive(folder: Location, path: Location, claim: Claim, own: Location) -> bool:
    if claim.scope == _scope(folder):
        return _is_running(claim)
    try:
        age = own.stat().st_mtime - path.stat().st_mtime  # by the storage's clock, since two machines' may differ
    except FileNotFoundError:
        return False
    return age < _STALE_SECONDS and _is_renewed(path, claim)


def _is_renewed(path: Location, claim: Claim) -> bool:
    deadline = time.monotonic() + LEASE_SECONDS
    while (current := _read(path)) == claim and time.monotonic() < deadline:
        time.sleep(RENEWAL_SECONDS / 3)
    return current not in (claim, None)


def _is_running(claim: Claim) -> bool:
    try:
        process = psutil.Process(claim.pid)
        # A start time is reckoned from the clock, which may be adjusted.
        return abs(process.create_time() - claim.born) < LEASE_SECONDS and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _claims(folder: Location) -> dict[Location, Claim]:
    paths = (path for path in entries(folder / _FOLDER) if path.name.endswith(".json"))
    return {path: claim for path in paths if (claim := _read(path))}


def _read(path: Location) -> Claim | None:
    return read_if_whole(_CLAIM, path, as_a(Claim), "It keeps no driver out.")


def _scope(folder: Location) -> str:
    """Name the space in which process ids are unique. Containers may share a host name, but each has its own."""
    boot, processes = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    machine = f"{boot.read_text().strip()} {processes.readlink()}" if boot.exists() else socket.gethostname()
    return f"{machine} {os.getuid()} {folder}"
