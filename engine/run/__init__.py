"""Passes predictors over an input and writes the results: in one process, in shards or on Ray. Uses `predict`."""

from engine.run.files import classify_file
from engine.run.preview import preview
from engine.run.run import Run
