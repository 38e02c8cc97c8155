"""Lets all cores work on one sequence, when a call has too few for each to get its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from export.folder import ModelFolder
from export.session import Session

MIN_LENGTH = 96  # sharing out a shorter sequence gains too little
REPAYING_TOKENS = 1000  # it takes a second copy of the weights, which is loaded once this much work has gone without
MAX_THREADS = 16


class Team:
    def __init__(self, folder: ModelFolder, workers: int) -> None:
        self._workers, self._callers, self._lone_tokens = workers, list[None](), 0
        # A forked process inherits none of its parent's threads.
        self._session = cache(lambda process: Session(folder, min(workers, MAX_THREADS)))

    @contextmanager
    def offer(self, lengths: np.ndarray) -> Iterator[Session | None]:
        """A session on every core, if that suits these sequences and nothing else is running."""
        self._callers.append(None)
        try:
            few = 2 * len(lengths) <= min(self._workers, MAX_THREADS) and lengths.max() >= MIN_LENGTH
            lone = few and len(self._callers) == 1
            self._lone_tokens += int(lengths.sum()) * lone
            yield self._session(os.getpid()) if lone and self._lone_tokens >= REPAYING_TOKENS else None
        finally:
            self._callers.pop()
