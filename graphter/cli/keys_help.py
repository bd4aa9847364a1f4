"""Commands whose `--help` ends with the keys that they take."""

from pkgutil import resolve_name
from typing import Any

from typer.core import TyperCommand

CONFIG = "graphter.config.tree:Config"


def with_keys(*trees: str, only: tuple[str, ...] = ("",)) -> type[TyperCommand]:
    """Make a kind of command that lists the keys which start like `only`.

    The `trees` are named as `module:class`, and imported only when that help is shown.
    """

    class Command(TyperCommand):
        def format_epilog(self, ctx: Any, formatter: Any) -> None:
            from graphter.config.reference import reference_of

            keys = (key for tree in trees for key in reference_of(resolve_name(tree)) if key.name.startswith(only))
            with formatter.section("Keys"):
                formatter.write_dl(
                    [(key.name, f"{key.meaning}  [default: {key.default}]".replace("`", "")) for key in keys]
                )

    return Command
