"""The command with small chunks, so that a short run saves its progress many times."""

import os
import resource
import signal
import sys
import time
from itertools import count

import joblib  # noqa: F401  (all imported here, once, by the server that forks the runs)
import pandas  # noqa: F401
import psutil

import engine.cli
import engine.predict.agreement
import engine.run
from engine.io.journal import SavedJournal


def command(folder, environment, file_limit, *arguments):
    os.chdir(folder)
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)  # so that a write past the limit fails as on a full disk
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    engine.run.chunks.MAX_ROWS, engine.model.embedder.ENGLISH = 50, environment["TINY_EMBEDDER"]
    if "FREEZE" in environment:
        _freeze_midway()
    sys.argv = ["engine", *arguments]
    engine.cli.main()


def _freeze_midway():
    """The process stops itself after some saved chunks, so that a test's signal cannot come too late."""
    remember, calls = SavedJournal.remember, count()

    def counted(*arguments):
        value = remember(*arguments)
        if next(calls) == 8:
            os.kill(os.getpid(), signal.SIGSTOP)
        return value

    SavedJournal.remember = counted


def wait_until_frozen(pid):
    while (status := psutil.Process(pid).status()) != psutil.STATUS_STOPPED:
        assert status != psutil.STATUS_ZOMBIE
        time.sleep(0.01)


if __name__ == "__main__":
    command(".", os.environ, resource.RLIM_INFINITY, *sys.argv[1:])
