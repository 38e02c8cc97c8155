"""Readers, writers, saved progress and the progress display. Knows rows, not tasks or models. Uses `settings`."""

from engine.io.columns import find_column, find_text_column, named, strings
from engine.io.inputs import STANDARD_STREAM, open_input
from engine.io.journal import FILE, Journal, SavedJournal
from engine.io.locate import COMPRESSIONS, METADATA_KEY, is_uri, split_name
from engine.io.outputs import check_target, check_targets, claim, write_json, write_text, writing, writing_folder
from engine.io.progress import Count, showing
from engine.io.sampling import sample_rows
from engine.io.source import Source, blocks
from engine.io.tables import as_table, take
from engine.io.writers import WRITERS, Table, write_parquet
