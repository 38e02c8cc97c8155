"""Ctrl-C and SIGTERM become exceptions, so that temporary files are removed on the way out."""

import os
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Timer
from types import FrameType

LONGEST_EXIT = 30  # seconds


class _Terminated(BaseException):
    pass


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGTERM, _stop)
    if usual[signal.SIGINT] is not signal.SIG_IGN:  # as it is for a script's background job
        signal.signal(signal.SIGINT, _stop)
    try:
        yield
    except _Terminated:
        signal.raise_signal(signal.SIGTERM)
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def _stop(number: int, frame: FrameType | None) -> None:
    # The exception can be swallowed, or leave a lock held. Saved progress survives a hard exit.
    _after(LONGEST_EXIT, lambda: os._exit(128 + number))
    if any(own.f_code.co_filename.startswith("<frozen importlib") for own, _ in traceback.walk_stack(frame)):
        # Inside an import both are likely, and other threads would find half a module.
        _after(0.1, lambda: os.kill(os.getpid(), number))
    elif number == signal.SIGINT:
        raise KeyboardInterrupt
    else:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise _Terminated


def _after(seconds: float, action: Callable[[], None]) -> None:
    timer = Timer(seconds, action)
    timer.daemon = True
    timer.start()
