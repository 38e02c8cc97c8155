"""Turns checkpoints into model folders, and owns the format of those folders."""

import os

# Each library reads its switch when it is imported, and every one of our packages imports this one first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
