"""The formats that a result can be written in."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from engine.io.locate import COMPRESSIONS, split_name
from engine.io.source import Source
from engine.io.writers.comma_separated import write_csv
from engine.io.writers.excel import check_xlsx, write_xlsx
from engine.io.writers.json_lines import write_jsonl
from engine.io.writers.parquet import write_parquet
from engine.io.writers.stata import check_dta, write_dta
from engine.io.writers.table import Table
from engine.settings import Format
from export.errors import UsageError


@dataclass(frozen=True)
class Writer:
    write: Callable[[Table, pa.NativeFile], dict[str, Any]]  # returns what it adds to the summary
    compressible: bool = False
    # Given the input's columns and the number of new ones, it refuses a result that the format cannot hold.
    check: Callable[[Source, int], None] = lambda source, new_columns: None


WRITERS: dict[Format | None, Writer] = {
    "parquet": Writer(write_parquet),
    "csv": Writer(write_csv, compressible=True),
    "jsonl": Writer(write_jsonl, compressible=True),
    "xlsx": Writer(write_xlsx, check=check_xlsx),
    "dta": Writer(write_dta, check=check_dta),
}


def writer_for(path: Path) -> Writer:
    writer = WRITERS.get(split_name(path.name)[1])
    if not writer or (path.suffix in COMPRESSIONS and not writer.compressible):
        raise UsageError(f"The output {path.name} must end in .parquet, .csv, .jsonl, .xlsx or .dta.")
    return writer
