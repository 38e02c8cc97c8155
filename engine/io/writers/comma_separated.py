"""CSV, in which no text runs as a formula."""

import logging
from typing import Any

import pyarrow as pa

from engine.io.writers.table import Table, as_text, is_number

log = logging.getLogger(__name__)

FORMULA = r"^([\t\r]|\s*[=+\-@＝＋－＠])"
NUMBER = r"^\s*[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?%?\s*$"


def write_csv(table: Table, sink: pa.NativeFile) -> dict[str, Any]:
    import pyarrow.compute as pc
    from pyarrow import csv

    guarded = 0

    def guard(cells: pa.Array) -> pa.Array:
        nonlocal guarded
        if not table.escape_formulas:
            return cells
        risky = pc.and_not(pc.match_substring_regex(cells, FORMULA), pc.match_substring_regex(cells, NUMBER))
        guarded += risky.true_count
        return pc.if_else(risky, pc.binary_join_element_wise("'", cells, ""), cells)

    names = table.flat_names()
    csv.write_csv(pa.schema([(name, pa.string()) for name in guard(pa.array(names)).to_pylist()]).empty_table(), sink)
    for batch in table.batches:
        columns = [part if is_number(part.type) else guard(as_text(part)) for part in table.flat_columns(batch)]
        csv.write_csv(pa.record_batch(columns, names), sink, csv.WriteOptions(include_header=False))
    if guarded:
        log.info(
            "Put ' before %d cells that a spreadsheet would run as formulas; --no-escape-formulas writes them raw.",
            guarded,
        )
    return {"cells_guarded": guarded}
