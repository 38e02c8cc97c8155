"""The command with small chunks, so that a short run saves its progress many times."""

import os
import resource
import signal
import sys

import joblib  # noqa: F401  (all imported here, once, by the server that forks the runs)

import engine.agreement.certify
import engine.chunks
import engine.cli
import engine.embedding
import engine.jobs
import engine.task_file


def command(folder, environment, file_limit, *arguments):
    os.chdir(folder)
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)  # so that a write past the limit fails as on a full disk
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    engine.chunks.MAX_ROWS, engine.embedding.ENGLISH = 50, environment["TINY_EMBEDDER"]
    sys.argv = ["engine", *arguments]
    engine.cli.main()


if __name__ == "__main__":
    command(".", os.environ, resource.RLIM_INFINITY, *sys.argv[1:])
