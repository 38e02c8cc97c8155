"""The built wheel and the direction of imports."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import onnxruntime

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_outside_the_checkout_without_torch(model, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    program = f"""
import sys
sys.path.insert(0, "site")
import engine
assert "site" in engine.__file__
engine.export_model({str(shutil.copytree(model, tmp_path / "model"))!r}, "made", precision="int8")
engine.evaluate({{"text": ["a"], "label": ["x"]}}, engine.Task.from_labels("x,y"), model="made", report="page.html")
print(engine.pipeline(model="made")("ok", ["a", "b"])["sequence"])
assert not {{"torch", "transformers"}} & set(sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).strip() == "ok"


def test_a_package_is_used_only_through_its_surface():
    surfaces = [
        ".".join(path.parent.relative_to(ROOT).parts)
        for path in [*ROOT.glob("engine/*/**/__init__.py"), *ROOT.glob("training/*/__init__.py")]
        if re.search("^from (engine|training)", path.read_text(), re.MULTILINE)
    ]
    assert len(surfaces) > 10
    for path in [*ROOT.glob("engine/**/*.py"), *ROOT.glob("training/**/*.py")]:
        importer = ".".join(path.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                entered = [
                    name for name in surfaces if node.module.startswith(f"{name}.") and node.module not in surfaces
                ]
                assert all(importer.startswith(f"{name}.") for name in entered), (importer, node.module)


def test_without_torch_help_loads_nothing_heavy_and_training_names_the_extra(tmp_path):
    program = """
import sys
sys.modules.update(torch=None, transformers=None)
import engine.cli
assert not {"numpy", "pyarrow", "onnxruntime"} & set(sys.modules)
sys.argv = ["engine", "train", "rows.csv", "-o", "model"]
engine.cli.main()"""
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, text=True, capture_output=True)
    assert run.returncode == 2
    assert 'pip install ".[train]"' in run.stderr


def test_telemetry_is_switched_off_in_libraries_that_were_imported_first():
    program = """
import onnxruntime, huggingface_hub.constants
onnxruntime.disable_telemetry_events = lambda: print("off")
import engine
print(huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY)"""
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    stub = (
        "import sys, types; sys.modules['onnxruntime'] = types.ModuleType('onnxruntime')"  # the real one would report
    )
    assert subprocess.check_output([sys.executable, "-c", stub + program], env=environment).split() == [b"off", b"True"]
    assert callable(onnxruntime.disable_telemetry_events)
