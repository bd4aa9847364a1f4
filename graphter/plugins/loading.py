"""Importing the files and modules that a user names under `plugins`. Nothing that was stored is ever imported."""

import hashlib
import linecache
import sys
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module, metadata
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

from graphter.errors import InputError

ENTRY_POINTS = "graphter.plugins"
MAX_BYTES = 1 << 20
Plugins = Iterable[str | PathLike[str]]  # files, or the names of modules
_MARK = "__graphter_plugin__"  # in the namespace of a file that is being loaded


@dataclass(frozen=True)
class Plugin:
    """The file or module that a user's member comes from. It can be sent to another process, and loaded there."""

    name: str  # a file's path, or a module's name
    source: bytes = field(repr=False)
    is_file: bool

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source).hexdigest()[:16]

    @property
    def title(self) -> str:
        return Path(self.name).name if self.is_file else self.name

    @property
    def module_name(self) -> str:
        """What a file runs as. It is the same in every process, so that workers can send each other its networks."""
        return f"graphter_plugin_{self.digest}"

    @classmethod
    def owning(cls, namespace: Mapping[str, Any]) -> "Plugin":
        """Return the plug-in whose code runs with these globals."""
        if _MARK in namespace:
            return namespace[_MARK]
        name, file = namespace.get("__name__", "__main__"), Path(namespace.get("__file__") or "")
        return cls(name, file.read_bytes() if name != "__main__" and file.is_file() else b"", is_file=False)

    def load(self) -> None:
        """Run the plug-in's code, which registers its members. Raises InputError if that fails."""
        try:
            if self.is_file:
                self._run()
            else:
                import_module(self.name)
        except InputError:
            raise
        except Exception as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.name]
            where = f", line {lines[-1]}" if lines else ""
            raise InputError(f"The plug-in {self.name}{where} failed: {type(error).__name__}: {error}") from error

    def _run(self) -> None:
        name = self.module_name
        if name in sys.modules:
            for registry, member in sys.modules[name].__graphter_members__:  # another file may have taken the names
                registry.add(replace(member, plugin=self))
            return
        module = sys.modules[name] = ModuleType(name)
        vars(module).update({"__file__": self.name, _MARK: self, "__graphter_members__": []})
        text = self.source.decode(errors="replace").splitlines(keepends=True)
        linecache.cache[self.name] = (len(self.source), None, text, self.name)  # for tracebacks on other machines
        try:
            exec(compile(self.source, self.name, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise


def load_plugins(names: Plugins) -> None:
    """Import Python files or modules, so that settings can name the members which they register.

    Raises:
        InputError: If one is missing or fails, or if two files register the same name.
    """
    owners: dict[tuple[str, str], Plugin] = {}
    for plugin in map(_find, [names] if isinstance(names, str | PathLike) else names):
        plugin.load()
        module = sys.modules.get(plugin.module_name) if plugin.is_file else None
        for registry, member in module.__graphter_members__ if module else ():
            if (first := owners.setdefault((registry.kind, member.name), plugin)).digest != plugin.digest:
                raise InputError(f"{first.name} and {plugin.name} both register the {registry.kind} {member.name}.")


@cache
def load_installed() -> None:
    """Import the modules that installed packages offer under the entry point `graphter.plugins`."""
    load_plugins(point.module for point in metadata.entry_points(group=ENTRY_POINTS))


def names_a_file(name: str | PathLike[str]) -> bool:
    return not isinstance(name, str) or name.endswith(".py") or not all(map(str.isidentifier, name.split(".")))


def _find(name: str | PathLike[str]) -> Plugin:
    if not names_a_file(name):
        return Plugin(str(name), b"", is_file=False)
    path = Path(name).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"The plug-in {path} is not a file. Give a Python file, or the name of a module.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"The plug-in {path} is over the limit of 1 MiB. Make it a package, and give its name.")
    return Plugin(str(path), path.read_bytes(), is_file=True)
