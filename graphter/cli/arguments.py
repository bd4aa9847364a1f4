"""The arguments that commands share. pydantic is imported only to read them, so that `--help` is quick."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from graphter.config.tree import Config, ConfigLike

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
SkipBad = Annotated[bool, typer.Option("--skip-bad", help="Leave out the shapes that cannot be used, and list them.")]
Settings = Annotated[
    list[str] | None,
    typer.Argument(metavar="[CONFIG] [KEY=VALUE]...", help="A YAML file, then settings such as model.k=12."),
]
Plugins = Annotated[
    list[str] | None,
    typer.Option("--plugin", metavar="FILE", help="A plug-in that the model needs. It may be given several times."),
]
Source = Annotated[
    str,
    typer.Argument(metavar="SOURCE", help="A folder, a .zip, .npz or .h5 file, modelnet40, shapenetpart or synthetic."),
]


def given(arguments: list[str] | None, plugins: list[str] | None = None) -> dict[str, Any]:
    """Return the settings among a command's arguments, once the plug-ins that they or `--plugin` name are loaded."""
    from graphter.config.tree import load_plugins_of, read_arguments

    load_plugins_of({"plugins": plugins})
    return load_plugins_of(read_arguments(arguments))


def configured(*layers: "ConfigLike") -> "Config":
    from graphter.config.tree import load_config

    return load_config(*layers)
