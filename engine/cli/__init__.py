"""The `engine` command: flags, messages and tables. It may use every other package, but only once a command runs."""

from engine.cli.flags import CORPUS, FOLDER, LABELLED, with_flags
from engine.cli.process import main
from engine.cli.tables import show
