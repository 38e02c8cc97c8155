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
ADVICE_SECONDS = 25  # by then the speed is known well enough
LONG_SECONDS = 900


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
def showing(
    tally: Progressing, total: int | None, unit: str = "rows", advice: Callable[[], str] | None = None
) -> Iterator[None]:
    """Follows the `engine` logger's level, so Python callers see nothing unless they ask. A long run gets `advice`."""
    if not log.isEnabledFor(logging.INFO):
        yield
        return
    started, finished = time.monotonic(), Event()

    def pace() -> tuple[float, float]:
        done = tally.progress()
        return done, max(done - tally.resumed, 0) / (time.monotonic() - started)

    def advise() -> None:
        while advice and total and not finished.wait(ADVICE_SECONDS):
            done, rate = pace()
            if rate and (left := (total - done) / rate) > LONG_SECONDS:
                log.info("This run will take about %s. %s", duration(left), advice())
            if rate:
                return

    def describe() -> str:
        done, rate = pace()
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
        for running in (thread, Thread(target=advise, daemon=True)):
            running.start()
            stack.callback(running.join)
        stack.callback(finished.set)
        yield


def duration(seconds: float) -> str:
    """As rough as an estimate deserves."""
    size, unit = next(
        (pair for pair in ((86400, "days"), (3600, "hours"), (60, "minutes")) if seconds >= 2 * pair[0]), (1, "seconds")
    )
    return f"{max(round(seconds / size), 2):,} {unit}"
