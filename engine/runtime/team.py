"""Lets all cores work on one batch, when a call has too little work for each to get its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from export.folder import ModelFolder
from export.session import Session

TOKENS_A_CORE = 80  # with fewer, a core spends most of its time reading the weights
REPAYING_TOKENS = 1000
MAX_THREADS = 16


class Team:
    def __init__(self, folder: ModelFolder, workers: int) -> None:
        self._threads, self._callers, self._lone_tokens, self._tokens = min(workers, MAX_THREADS), list[None](), 0, 0
        # A forked process inherits none of its parent's threads.
        self._session = cache(lambda process: Session(folder, self._threads))

    @contextmanager
    def offer(self, lengths: np.ndarray) -> Iterator[Session | None]:
        """A session on every core, if that suits these sequences and nothing else is running."""
        self._callers.append(None)
        try:
            tokens = int(lengths.sum())
            small = 2 * len(lengths) <= self._threads or tokens <= TOKENS_A_CORE * min(self._threads, 4)
            lone = small and self._threads > 1 and len(self._callers) == 1
            self._lone_tokens += tokens * lone
            self._tokens += tokens
            # It holds a second copy of the weights, which only a caller with many such calls repays.
            repays = self._lone_tokens >= max(REPAYING_TOKENS, self._tokens / 4)
            yield self._session(os.getpid()) if lone and repays else None
        finally:
            self._callers.pop()
