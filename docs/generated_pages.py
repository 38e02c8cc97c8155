"""A hook of `make docs`. It adds the pages that stand outside this folder, and the commands' own help."""

import re
from pathlib import Path

import typer
from mkdocs.structure.files import File

from engine.cli.process import command_line

ROOT = Path(__file__).parents[1]
OUTSIDE = {"README.md": "index.md", "CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"}
EXAMPLE = "examples/task.yaml"


def on_files(files, config):
    pages = {"commands.md": reference(), EXAMPLE: (ROOT / EXAMPLE).read_text()}
    for source, name in OUTSIDE.items():
        pages[name] = re.sub(r"(?<=]\()[^)#]+", relinked, (ROOT / source).read_text())
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def relinked(target):
    return OUTSIDE.get(target[0], target[0].removeprefix("docs/"))


def reference():
    group, text = command_line(), "# Commands\n\nThis is what `engine COMMAND --help` prints.\n"
    root = typer.Context(group, info_name="engine", terminal_width=100)
    for name in group.list_commands(root):
        command = group.commands[name]
        text += f"\n## {name}\n\n```text\n{command.get_help(typer.Context(command, root, name))}\n```\n"
    return text
