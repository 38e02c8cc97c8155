"""Turns checkpoints into model folders, and owns the format of those folders."""

import os
import sys

# Each library reads its switch when it is imported, and every one of our packages imports this one first.
# One that the caller imported earlier is told directly. A switch that the user has set stays as it is.
if "onnxruntime" in sys.modules and "ORT_DISABLE_TELEMETRY" not in os.environ:
    sys.modules["onnxruntime"].disable_telemetry_events()
if "huggingface_hub.constants" in sys.modules and "HF_HUB_DISABLE_TELEMETRY" not in os.environ:
    vars(sys.modules["huggingface_hub.constants"])["HF_HUB_DISABLE_TELEMETRY"] = True
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
