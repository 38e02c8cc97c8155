"""Readers, writers, saved progress and the progress display. Knows rows, not tasks or models. Uses `settings`."""

from engine.io.columns import find_column, find_text_column, loose_name, named, strings
from engine.io.database import Database, sealed, unsealed
from engine.io.inputs import STANDARD_STREAM, open_input
from engine.io.journal import JOURNAL, Journal, SavedJournal
from engine.io.locate import COMPRESSIONS, is_uri, split_name
from engine.io.outputs import check_target, check_targets, claim, write_json, write_text, writing, writing_folder
from engine.io.progress import Count, showing
from engine.io.records import column_record, with_records, write_beside
from engine.io.sampling import rows_at, sample_rows
from engine.io.sizes import compact, decoded_bytes, slices
from engine.io.source import JSON_TEXT, Source, blocks
from engine.io.tables import as_table, take
from engine.io.writers import WRITERS, Table, write_parquet
