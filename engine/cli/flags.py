"""Gives a command one flag for each field of its option objects."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Annotated, Any

import typer

CORPUS = typer.Argument(help="A file, folder, glob or URI; - for standard input.")
CLASSIFIED = typer.Argument(help="An output of engine classify.")
LABELLED = typer.Argument(help="A file, folder or glob with texts and their known labels.")
FOLDER = typer.Option("--output", "-o", help="The folder to write.", metavar="DIR")


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """A field that the command also takes as a parameter of its own gets that parameter's value."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: item.annotation for name, item in parameters.items() if is_dataclass(item.annotation)
    }
    own = {name: item.replace(kind=item.KEYWORD_ONLY) for name, item in parameters.items() if name not in groups}
    flags = dict(own)
    for group in groups.values():
        for _, item in group.flags().values():
            names = [f"--{item.name.replace('_', '-')}"] if item.default is False else item.metadata["flag"].split()
            flag = typer.Option(*names, help=item.metadata["help"], metavar=item.metadata["metavar"])
            parameter = inspect.Parameter(
                item.name, inspect.Parameter.KEYWORD_ONLY, default=item.default, annotation=Annotated[item.type, flag]
            )
            flags.setdefault(item.name, parameter)

    @wraps(command)
    def run(**values: Any) -> None:
        built = {name: group.parse({key: values[key] for key in group.flags()}) for name, group in groups.items()}
        command(**{name: values[name] for name in own}, **built)

    run.__signature__ = inspect.Signature(list(flags.values()))  # type: ignore[attr-defined]
    run.__annotations__ = {name: item.annotation for name, item in flags.items()}
    return run
