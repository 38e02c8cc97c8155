"""Shows progress on standard error: a bar on a terminal, an occasional line in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from threading import Event, Thread
from typing import Protocol

log = logging.getLogger(__name__)

BAR_SECONDS = 0.5
LOG_SECONDS = 30


class Progressing(Protocol):
    resumed: int  # done by an earlier run

    def progress(self) -> float: ...


@dataclass
class Count:
    done: int = 0
    resumed: int = 0

    def progress(self) -> float:
        return self.done


@contextmanager
def showing(tally: Progressing, total: int | None, unit: str = "rows") -> Iterator[None]:
    """Follows the `engine` logger's level, so Python callers see nothing unless they ask."""
    if not log.isEnabledFor(logging.INFO):
        yield
        return
    started, finished = time.monotonic(), Event()

    def describe() -> str:
        done = tally.progress()
        rate = max(done - tally.resumed, 0) / (time.monotonic() - started)
        left = f", {timedelta(seconds=round((total - done) / rate))} left" if total and rate else ""
        return f"{done:,.0f}{f' of {total:,}' if total else ''} {unit}, {rate:,.1f} a second{left}"

    def repeat(show: Callable[[], None], seconds: float) -> None:
        while not finished.wait(seconds):
            show()

    with ExitStack() as stack:
        thread = Thread(target=repeat, args=(lambda: log.info(describe()), LOG_SECONDS), daemon=True)
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress

            display = Progress(
                BarColumn(), "{task.description}", console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            bar = stack.enter_context(display).add_task("", total=total)
            update = lambda: display.update(bar, completed=tally.progress(), description=describe())  # noqa: E731
            thread = Thread(target=repeat, args=(update, BAR_SECONDS), daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(finished.set)
        yield
