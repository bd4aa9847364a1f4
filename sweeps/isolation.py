"""Calling a function in a child process, so that the caller's own process stays as it was.

Ray and MLflow take over signal handlers, streams, environment variables and global settings, and some of that only
works once, or only on the main thread. A command owns its process, so it calls the same functions directly.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any

from graphter.errors import InputError, MissingPluginError, RunError
from graphter.io.storage import write_atomically
from graphter.plugins.registry import REGISTRIES
from sweeps.ending import always_closed
from sweeps.execution.ray_session import environment_to_join

_owns_process = ContextVar("owns_process", default=False)


@contextmanager
def in_this_process() -> Iterator[None]:
    """Let `isolated` functions run here during the block."""
    token = _owns_process.set(True)
    try:
        yield
    finally:
        _owns_process.reset(token)


def isolated[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a function run in a child process, with the caller's plug-ins and on the caller's Ray if it has one."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if _owns_process.get():
            return function(*arguments, **keywords)
        plugins = list(dict.fromkeys(plugin for registry in REGISTRIES for plugin in registry.plugins()))
        sendable = [plugin for plugin in plugins if plugin.name != "__main__"]
        result, error = _call_in_child(pickle.dumps((sendable, call, arguments, keywords)))
        if isinstance(error, MissingPluginError) and sendable != plugins:
            raise MissingPluginError(
                f"{error} What a script or a notebook registers by itself cannot reach a sweep's workers or its "
                "MLflow model. Move it to a file of its own, and name that under `plugins`."
            )
        if error:
            raise error
        return result

    return call


def _call_in_child(request: bytes) -> tuple[Any, BaseException | None]:
    paths = os.pathsep.join(str(Path(path).absolute()) for path in sys.path)
    with (
        tempfile.TemporaryDirectory(prefix="graphter-call-") as folder,
        subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", f"from {__name__} import _answer; _answer()", folder],
            env={**os.environ, "PYTHONPATH": paths, "PYTHONIOENCODING": "utf-8", **environment_to_join()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # or it would get each Ctrl-C twice
        ) as child,
    ):
        assert child.stdin and child.stdout
        try:
            child.stdin.write(request)
            child.stdin.flush()
            for line in child.stdout:
                sys.stderr.write(line.decode(errors="replace"))  # in a notebook, this is no file
        except BaseException:
            child.communicate()  # closes its input, at which it stops in good order
            raise
        child.wait()
        if not (answer := Path(folder, "answer")).is_file():
            raise RunError(f"The sweep's process ended with status {child.returncode}. The same call continues.")
        return pickle.loads(answer.read_bytes())


def _answer() -> None:
    """Do the call in the child. It is interrupted when its input ends, as it does if the caller stops or dies."""
    plugins, function, arguments, keywords = pickle.load(sys.stdin.buffer)

    def stop_with_the_caller() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=stop_with_the_caller, daemon=True).start()
    answer = Path(sys.argv[1], "answer")
    with always_closed(_errors_to(answer)), in_this_process():
        for plugin in plugins:
            plugin.load()
        write_atomically(answer, pickle.dumps((function(*arguments, **keywords), None)))


@contextmanager
def _errors_to(answer: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, RunError, OSError, KeyboardInterrupt) as error:
        write_atomically(answer, pickle.dumps((None, error)))
    except Exception:  # its class may not exist in the caller
        write_atomically(answer, pickle.dumps((None, RuntimeError(traceback.format_exc()))))
