"""The `engine` process: its messages and its exit status."""

import gc
import logging
import os
import sqlite3
import sys

from engine.cli.commands import app
from engine.settings import COMMANDS, load_plugins
from export.errors import UsageError


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # looked up each time: a progress bar swaps the stream


def main() -> None:
    for name in ("training", "engine"):
        log = logging.getLogger(name)
        log.handlers = [_Messages()]
        log.setLevel(logging.INFO)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    for name, command in load_plugins(COMMANDS).items():
        app.command(name)(command)
    try:
        app(prog_name="engine")
    except (UsageError, OSError, sqlite3.Error, FloatingPointError, MemoryError) as error:
        log.error("Error: %s", str(error) or "out of memory. Try fewer --threads.")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        gc.freeze()  # the last collection at exit would take a tenth of a second
