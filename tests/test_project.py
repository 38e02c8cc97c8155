"""The documented examples, the built wheel and the direction of imports."""

import ast
import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from engine import Task

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = ["classify", "export", "evaluate", "tune", "train", "distill", "study", "bench"]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.real
@pytest.mark.parametrize("program", blocks("python"))
def test_python_examples_run(program):
    exec(program, {})


@pytest.mark.real
@pytest.mark.parametrize(
    "command", re.findall(r"engine (\w+ examples/.*)", "".join([*blocks("sh"), (ROOT / "Makefile").read_text()]))
)
def test_commands_on_the_shipped_example_run(cli, tmp_path, command):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    run = cli(*shlex.split(command))
    assert run.status == 0
    if command.endswith("-o -"):
        expected = ["billing", "delivery", "fault", "praise", "billing", "delivery", None, "fault"]
        assert [json.loads(line)["prediction"] for line in run.out.splitlines()] == expected


@pytest.mark.parametrize("text", blocks("yaml"))
def test_task_examples_load(tmp_path, text):
    (tmp_path / "task.yaml").write_text(text)
    assert Task.load(tmp_path / "task.yaml").labels


def test_documented_flags_exist(cli):
    known = set(
        re.findall(
            r"--[a-z-]+", "".join(cli(*command, "--help").out for command in [[], *([name] for name in COMMANDS)])
        )
    )
    text = "".join(page.read_text() for page in PAGES if page.name != "benchmarks.md")
    text = re.sub("python -m benchmarks.*", "", text)
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", re.sub("#SBATCH.*", "", text))) <= known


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


@pytest.mark.parametrize(
    ("package", "forbidden"), [("export", {"engine", "training"}), ("engine", {"torch", "training", "transformers"})]
)
def test_imports_point_one_way(package, forbidden):
    nodes = [node for path in (ROOT / package).rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert not {name.partition(".")[0] for name in names} & forbidden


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
