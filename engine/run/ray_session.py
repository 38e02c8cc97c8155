"""Joins a Ray cluster, or starts a private one that ends with this process."""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from engine.runtime import cpu_count
from export.errors import UsageError


@contextmanager
def ray_session(address: str) -> Iterator[Any]:
    try:
        import ray
        import ray.data
    except ImportError as error:
        raise UsageError('--ray needs the `ray` extra: pip install ".[ray]".') from error
    with ExitStack() as stack:
        if not ray.is_initialized():
            private = stack.enter_context(_private_cluster()) if address == "local" else {}
            try:
                ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False, **private)
            except (ConnectionError, ValueError) as error:
                raise UsageError(f"Cannot reach a Ray cluster at {address}: {error}") from error
            stack.callback(ray.shutdown)
        ray.data.DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        yield ray


@contextmanager
def _private_cluster() -> Iterator[dict[str, Any]]:
    """Its options. It listens on loopback only, and a sweeper clears up after it even if this process is killed."""
    folder = tempfile.mkdtemp(prefix="ray", dir=os.environ.get("RAY_TMPDIR"))
    sweeper = [sys.executable, "-P", str(Path(__file__).with_name("sweeper.py"))]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        sweeper, stdin=subprocess.PIPE, start_new_session=True, env=os.environ | {"SWEEP": folder}, **quiet
    ):  # type: ignore[call-overload]
        yield {
            "num_cpus": cpu_count(),
            "include_dashboard": False,
            "_node_ip_address": "127.0.0.1",
            "_temp_dir": folder,
        }
