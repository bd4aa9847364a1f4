"""`graphter-sweep run`: check the spec, start or join Ray, work through the agenda, and register the winner."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from graphter.cli.output import console
from graphter.storage import exclusive
from sweeps import agenda, preflight, ray_session
from sweeps.monitor import Tracking, following
from sweeps.placement import place
from sweeps.records import Sweep
from sweeps.spec import Spec
from sweeps.tracking_store import Store


def run_sweep(spec: Spec, storage: Path, retry_failed: bool) -> Sweep:
    found = preflight.inspect(spec)
    with exclusive(storage / spec.name):
        sweep = Sweep.begin(storage / spec.name, spec, *found)
        if retry_failed:
            agenda.reopen_failed(sweep)
        with _chatter_to(sweep.log) as output:
            tracking = Tracking(sweep, Store.of(storage, local=not ray_session.joins_cluster()), output)
            try:
                if agenda.next_trial(sweep):
                    _work(sweep, tracking, output)
            except KeyboardInterrupt:
                tracking.update(active=False)
                raise
            tracking.update(active=False, register=True)
    return sweep


def _work(sweep: Sweep, tracking: Tracking, output: Console) -> None:
    private = not ray_session.joins_cluster()
    output.print(f"{'Starting' if private else 'Joining'} Ray. Its log is {sweep.log}")
    with ray_session.connected() as nodes:
        from sweeps.search import run_search

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)  # after ray.init, which installs its own
        left = agenda.trials_left(sweep)
        placement = place(sweep.spec, nodes, left)
        if private:
            placement.require_fit(nodes)
        elif not placement.fits:
            output.print(f"No room yet for a trial ({placement}). Waiting for the cluster to grow.")
        output.print(
            f"Sweep {sweep.spec.name}: {left} of {sweep.spec.trial_limit} trials to go, "
            f"{placement.concurrent_trials} at a time, each on {placement}."
        )
        with following(sweep, tracking, output):
            run_search(sweep, placement, private)


@contextmanager
def _chatter_to(log: Path) -> Iterator[Console]:
    """Send all that this process and its children print to `log`. Yields a console on the real stderr."""
    streams = (sys.stdout, sys.stderr)
    originals = [os.dup(descriptor) for descriptor in (1, 2)]
    with log.open("a") as sink, os.fdopen(os.dup(2), "w") as terminal:
        for stream, descriptor in zip(streams, (1, 2), strict=True):
            stream.flush()
            os.dup2(sink.fileno(), descriptor)
        try:
            yield console(terminal)
        finally:
            for stream, descriptor, original in zip(streams, (1, 2), originals, strict=True):
                stream.flush()
                os.dup2(original, descriptor)
                os.close(original)
