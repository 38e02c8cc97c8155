"""Lets all cores work on one batch, when a call has too little work for each to get its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import ClassVar

import numpy as np

from export.folder import ModelFolder
from export.session import Session

TOKENS_A_CORE = 80  # with fewer, a core spends most of its time reading the weights
REPAYING_TOKENS = 1000
MAX_THREADS = 16


class Team:
    # Counted over all models, since they share the cores: beside int8, the few pairs scored in fp32 need no team.
    _callers: ClassVar[list[None]] = []
    _tokens: ClassVar[int] = 0

    def __init__(self, folder: ModelFolder, workers: int) -> None:
        self._threads, self._lone_tokens, self._earlier_tokens = min(workers, MAX_THREADS), 0, Team._tokens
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
            Team._tokens += tokens
            # It holds a second copy of the weights, which only a caller with many such calls repays.
            repays = self._lone_tokens >= max(REPAYING_TOKENS, (Team._tokens - self._earlier_tokens) / 4)
            yield self._session(os.getpid()) if lone and repays else None
        finally:
            self._callers.pop()
