"""The failures that users are told about in a line or two, without a traceback."""

from typing import Any


class InputError(ValueError):
    """A setting or a file is wrong. The message names it, the cause and the fix. Commands exit with 2."""


class UnreachableError(InputError, OSError):
    """Storage or data cannot be reached from this machine. A sweep does not blame the trial for it."""


class MissingPluginError(InputError):
    """A setting or a model file names a member that is neither built in nor loaded."""


class DamagedError(InputError):
    """A file that graphter wrote is no longer whole."""


class RunError(RuntimeError):
    """The input was accepted, but the work failed. Commands exit with 1."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result  # what there is to show all the same


class DivergedError(RunError):
    """Training produced NaN or infinity."""


class GpuMemoryError(RunError):
    """The settings need more memory than the GPU has."""


class PeerLostError(RunError):
    """Another worker of the group went away."""


class Interrupted(KeyboardInterrupt):
    """The work stopped on request, and can be resumed."""
