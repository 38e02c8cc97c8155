"""The `engine` process: its messages and its exit status."""

import gc
import logging
import os
import sqlite3
import sys
from typing import Any

import typer

from engine.cli.commands import app
from engine.cli.help import Command
from engine.cli.signals import stopping_on_signals
from engine.settings import COMMANDS, load_plugins
from export.errors import UsageError


class _Messages(logging.Handler):
    """A message that cannot be written is no reason for a night's work to fail."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(record.getMessage(), file=sys.stderr, flush=True)  # looked up each time: a progress bar swaps it
        except OSError:
            _discard_messages()


def command_line() -> Any:
    """The group of all commands, those of plugins included."""
    for name, command in load_plugins(COMMANDS).items():
        app.command(name, cls=Command)(command)
    return typer.main.get_command(app)


def main() -> None:
    if sys.stderr is None:  # it was closed, and the next file opened would get its number and its messages
        _discard_messages()
        sys.stderr = os.fdopen(2, "w")
    for name in ("training", "engine"):
        log = logging.getLogger(name)
        log.handlers = [_Messages()]
        log.setLevel(logging.INFO)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    command = command_line()
    try:
        with stopping_on_signals():
            command(prog_name="engine")
    except (UsageError, OSError, sqlite3.Error, FloatingPointError, MemoryError) as error:
        log.error("Error: %s", str(error) or "out of memory. Try fewer --threads.")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        try:
            sys.stderr.flush()  # a library's warning may be stuck in it, and would change the exit status
        except OSError:
            _discard_messages()
        gc.freeze()  # the last collection at exit would take a tenth of a second


def _discard_messages() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
