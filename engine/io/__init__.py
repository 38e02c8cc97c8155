"""Readers, writers, saved progress and the progress display. Knows rows, not tasks or models. Uses `settings`."""

from engine.io.columns import (
    find_column,
    find_text_column,
    loose_name,
    named,
    outer_column,
    read_column,
    strings,
    value_labels,
)
from engine.io.database import Database, sealed, unsealed
from engine.io.inputs import STANDARD_STREAM, open_input
from engine.io.journal import JOURNAL, Journal, SavedJournal
from engine.io.locate import is_uri, natural_order, open_address, split_name
from engine.io.outputs import (
    check_new_file,
    check_target,
    check_targets,
    claim,
    write_json,
    write_text,
    writing,
    writing_folder,
)
from engine.io.progress import LONG_SECONDS, Count, duration, showing
from engine.io.records import column_record, with_records, write_beside
from engine.io.remote import RemoteOutput
from engine.io.sampling import rows_at, sample_rows
from engine.io.sizes import compact, decoded_bytes, slices
from engine.io.source import BARE_NA, JSON_TEXT, Source, blocks, is_marked
from engine.io.tables import as_table, take
from engine.io.writers.formats import WRITERS, Writer, writer_for
from engine.io.writers.parquet import write_parquet
from engine.io.writers.table import Choices, Table, as_text, is_number
