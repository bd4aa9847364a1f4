"""A process whose main thread is stuck still closes what it must, and its caller gets the error."""

import json
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from graphter import RunError
from sweeps.ending import abandon, always_closed
from sweeps.isolation import isolated
from tests.support.sweeps import assert_gone


@contextmanager
def noted(log, name):
    try:
        yield
    finally:
        with log.open("a") as stream:
            print(json.dumps([name, str(sys.exc_info()[1])]), file=stream)


@isolated
def abandoned(log, is_stuck):
    child = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    Path(f"{log}.pid").write_text(str(child.pid))
    closing = threading.Event()

    @contextmanager
    def slow_to_close():
        try:
            yield
        finally:
            closing.set()
            threading.Event().wait(0.3)  # a main thread that was not held back would now close the others

    with always_closed(noted(log, "earlier")):
        pass
    with always_closed(noted(log, "outer")), noted(log, "plain"), always_closed(noted(log, "inner")):  # noqa: SIM117
        with always_closed(slow_to_close()):
            threading.Thread(target=abandon, args=[RunError("The head is gone.")]).start()
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            (threading.Event() if is_stuck else closing).wait()


@pytest.mark.parametrize("is_stuck", [True, False])
def test_another_thread_ends_the_process_and_closes_each_block_once(tmp_path, is_stuck):
    with pytest.raises(RunError, match=r"^The head is gone\.$"):
        abandoned(log := tmp_path / "log", is_stuck)
    closed = [json.loads(line) for line in log.read_text().splitlines()]
    assert closed == [["earlier", "None"], ["inner", "The head is gone."], ["outer", "The head is gone."]]
    child = int(Path(f"{log}.pid").read_text())
    assert_gone([each for each in psutil.process_iter() if each.pid == child], patience=0.5)
