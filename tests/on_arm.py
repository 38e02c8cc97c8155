"""Compares the aarch64 wheels, under emulation, with this machine. `make test-arm` runs it:

python tests/on_arm.py FOLDER ARM_PYTHON...
"""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np

from engine import Classifier, export_model

LABELS = ["money", "sport", "health and medicine"]
TEXTS = ["ok", "The bank raised its rates.", "The match ended in a draw, and the coach " + "said so again " * 14]


def scores(model, **settings):
    """Of all texts at once, and of each alone."""
    classifier = Classifier(LABELS, model=model, **settings)
    return [
        np.vstack([np.column_stack(classifier.classify(some)["scores"].flatten()) for some in calls]).tolist()
        for calls in ([TEXTS], TEXTS)
    ]


def measure(folder, names):
    return {
        f"{name}, {layout}": scores(folder / name, layout=layout) for name in names for layout in ("pair", "shared")
    }


def on_arm(folder):
    assert platform.machine() == "aarch64"
    export_model(folder / "checkpoint", folder / "fp32-arm", overwrite=True)
    check = export_model(folder / "checkpoint", folder / "int8-arm", precision="int8", overwrite=True).manifest.check
    print("int8, converted on ARM:", check, file=sys.stderr)
    names = [path.name for pattern in ("fp32*", "int8*") for path in folder.glob(pattern)]
    (folder / "scores.json").write_text(json.dumps(measure(folder, names)))


def main(folder, arm_python):
    import tiny

    tiny.make_checkpoint(folder / "checkpoint", "deberta-v3")
    for precision in ("fp32", "int8"):
        export_model(folder / "checkpoint", folder / precision, precision=precision, overwrite=True)
    environment = os.environ | {"NLI_ENGINE_CACHE": str(folder / "cache")}
    subprocess.run([*arm_python, __file__, folder], check=True, env=environment)
    for case, (together, alone) in json.loads((folder / "scores.json").read_text()).items():
        name, layout = case.split(", ")
        here = scores(folder / "fp32" if "arm" in name else folder / name, layout=layout)[0]
        error = np.abs(np.subtract(together, here)).max()
        print(f"{case}: scores differ from this machine's by {error:.1e}")
        assert error < (1e-4 if name.startswith("fp32") else 0.03)
        np.testing.assert_allclose(together, alone, atol=1e-6)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:]) if sys.argv[2:] else on_arm(Path(sys.argv[1]))
