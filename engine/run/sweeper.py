"""A program that waits for its input to close, then ends the private Ray cluster in the folder $SWEEP and removes it.

Ray's agents outlive a driver that was killed, and by then nothing ties them to the cluster. So they are noted earlier.
"""

import os
import select
import shutil
import sys
from contextlib import suppress

import psutil


def members(folder: str) -> set[psutil.Process]:
    """The processes that name the folder on their command line, and those that they started."""
    found = set()
    for process in psutil.process_iter(["cmdline"]):
        if f"{folder}{os.sep}session_" in " ".join(process.info["cmdline"] or ()):
            with suppress(psutil.Error):
                found |= {process, *process.children(recursive=True)}
    return found


def sweep(folder: str) -> None:
    noted: set[psutil.Process] = set()
    while not select.select([sys.stdin], [], [], 1)[0]:
        noted |= members(folder)
    for process in (noted := noted | members(folder)):
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(list(noted), timeout=1)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sweep(os.environ["SWEEP"])
