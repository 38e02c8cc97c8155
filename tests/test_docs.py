"""Runs the examples that the README and the manual show."""

import re
import shlex
import shutil
from pathlib import Path

import openpyxl
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import tiny

from engine import Task
from engine.settings.groups import DEFAULT_MODEL

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = ["classify", "export", "evaluate", "tune", "sample", "estimate", "train", "distill", "study", "bench"]


def blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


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
    if command.endswith("--limit 20"):
        expected = ["billing", "delivery", "fault", "praise", "billing", "delivery", "fault"]
        assert re.findall(r"  (\w+) +\1 [01]\.", run.out) == expected and "(empty)" in run.out


def code_sheet(path, labels):
    book = openpyxl.load_workbook(path)
    for text, label, *_ in book.active.iter_rows(min_row=2):
        label.value = labels[text.value]
    book.save(path)


def commands_on_the_readers_files(page):
    """Ray is slow to start, and has tests of its own."""
    text = "".join(blocks("sh", [page])).replace("$SLURM_ARRAY_TASK_ID", "0").replace("/data/", "")
    lines = re.findall(r"\bengine (?!\w+ examples/|.*--ray)(.*?)(?: 2>>.*)?$", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", list(filter(commands_on_the_readers_files, PAGES)), ids=lambda page: page.name)
def test_commands_on_the_readers_files_run_in_order(cli, model, tmp_path, page):
    for name in (DEFAULT_MODEL, "MODEL"):  # a folder of that name stands in for the hub's model
        shutil.copytree(model, tmp_path / name)
    rows = tiny.topics(150).append_column("party", [["left", "right"] * 75])
    (tmp_path / "task.yaml").write_text("labels: [zoo, bank, war]")
    (tmp_path / "mood.yaml").write_text("labels: [calm, angry]")
    (tmp_path / "corpus").mkdir()
    for name in ("corpus.parquet", "corpus/part.parquet"):
        pq.write_table(rows.select(["text"]), tmp_path / name)
    for name in ("corpus.csv", "coded.csv"):
        pyarrow.csv.write_csv(rows[:100] if name == "coded.csv" else rows, tmp_path / name)
    pyarrow.csv.write_csv(rows[100:], tmp_path / "test.csv")
    for command in commands_on_the_readers_files(page):
        if "--compare" in command:
            shutil.copyfile(tmp_path / "a100.json", tmp_path / "cpu.json")
        run = cli(*command)
        assert run.status == 0, (command, run.err)
        if command[0] == "sample":
            code_sheet(
                tmp_path / command[-1], dict(zip(*rows.select(["text", "label"]).to_pydict().values(), strict=True))
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (name or page.name)).read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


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
