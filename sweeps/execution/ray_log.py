"""ray.log: all that Ray and its workers print, kept out of the user's terminal and the job's log."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console

from graphter.cli.output import console
from graphter.io.storage import Location, write_atomically
from sweeps.background import repeating
from sweeps.credentials import without_credentials

_COPY_SECONDS = 5.0
MAX_LOG_BYTES = 8 << 20
_redirections: list[tuple[Location, Console]] = []


def current_log() -> Location | None:
    return _redirections[-1][0] if _redirections else None


def terminal() -> Console:
    """Return a console that the user sees, whether or not this process's output goes to a log."""
    return _redirections[-1][1] if _redirections else console(sys.stderr)


@contextmanager
def chatter_to(log: Location) -> Iterator[Console]:
    """Send this process's output to `log` for the block, and yield a console on the real stderr.

    The log is copied from a local file, because S3 cannot append, and a full storage must not break printing.
    """
    streams = (sys.stdout, sys.stderr)
    with tempfile.NamedTemporaryFile("ab", buffering=0) as sink, os.fdopen(os.dup(2), "w") as stderr:
        sink.write(log.read_bytes() if log.is_file() else b"")
        copied = Path(sink.name).stat().st_size

        def copy() -> None:
            nonlocal copied
            size = Path(sink.name).stat().st_size
            if size != copied:
                tail = os.pread(reader.fileno(), MAX_LOG_BYTES, max(0, size - MAX_LOG_BYTES))
                write_atomically(log, without_credentials(tail.decode(errors="replace")))
                copied = size

        originals = [os.dup(descriptor) for descriptor in (1, 2)]
        with Path(sink.name).open("rb") as reader:
            for stream, descriptor in zip(streams, (1, 2), strict=True):
                stream.flush()
                os.dup2(sink.fileno(), descriptor)
            _redirections.append((log, console(stderr)))
            try:
                with repeating(copy, _COPY_SECONDS):
                    yield terminal()
            finally:
                _redirections.pop()
                for stream, descriptor, original in zip(streams, (1, 2), originals, strict=True):
                    with suppress(OSError):
                        stream.flush()
                    os.dup2(original, descriptor)
                    os.close(original)
                with suppress(OSError):
                    copy()
