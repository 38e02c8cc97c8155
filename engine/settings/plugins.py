"""What other packages add through entry points. `training` adds its commands and the torch runtime this way."""

from importlib.metadata import entry_points
from typing import Any

COMMANDS = "nli_engine.commands"
RUNTIMES = "nli_engine.runtimes"


def load_plugins(group: str) -> dict[str, Any]:
    return {entry.name: entry.load() for entry in entry_points(group=group)}
