"""Shows progress on standard error: a bar on a terminal, an occasional line in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from threading import Event, Thread

from engine.tally import Tally

log = logging.getLogger(__name__)

BAR_SECONDS = 0.5
LOG_SECONDS = 30


@contextmanager
def showing(tally: Tally, total: int | None) -> Iterator[None]:
    """Follows the `engine` logger's level, so Python callers see nothing unless they ask."""
    started, finished = time.monotonic(), Event()

    def describe() -> str:
        done = tally.progress()
        rate = max(done - tally.resumed, 0) / (time.monotonic() - started)
        left = f", {timedelta(seconds=round((total - done) / rate))} left" if total and rate else ""
        return f"{done:,.0f}{f' of {total:,}' if total else ''} rows, {rate:,.1f} a second{left}"

    def repeat(show: Callable[[], None], seconds: float) -> None:
        while not finished.wait(seconds):
            show()

    with ExitStack() as stack:
        thread = Thread(target=repeat, args=(lambda: log.info(describe()), LOG_SECONDS), daemon=True)
        if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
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
