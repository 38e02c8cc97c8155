"""`engine sample`: rows for a person to code."""

import logging
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from engine.analysis.known.annotations import LABEL
from engine.analysis.known.seen import text_hash, unpack_hashes
from engine.analysis.shares.classified import Census, Classified, open_classified
from engine.analysis.shares.lottery import Lottery, allotted, teaching, telling
from engine.analysis.shares.sheet import blank_sheet
from engine.io import Source, Table, check_new_file, rows_at, take, writer_for, writing
from engine.settings import SampleKeywords, SampleOptions
from engine.task import GivenTask
from export.errors import UsageError

log = logging.getLogger(__name__)

SPARE = 4  # for training, this many times the rows are drawn, since repeated and used texts drop out


def sample(classified: Any, output: str | Path, task: GivenTask = None, **options: Unpack[SampleKeywords]) -> pa.Table:
    """Writes the sheet to `output`, and returns it. `classified` is a path or a table."""
    chosen, output = SampleOptions.parse(options), Path(output).expanduser()
    writer = writer_for(output)
    with open_classified(classified, task, chosen.corpus) as corpus:
        check_new_file(output, corpus.source.paths, chosen.overwrite)
        corpus.renderer  # noqa: B018  (refuses an input without the texts, before any pass over it)
        draw = _for_training if chosen.purpose == "training" else _for_estimate
        sheet = draw(corpus, corpus.census(), chosen)
    table = pa.Table.from_batches(sheet.batches, sheet.schema)
    writer.check(Source.of(table), 0)
    with writing(output) as sink:
        writer.write(sheet, sink)
    log.info(f"Wrote {output}: {len(table):,} rows. Fill in the column {LABEL}, and keep the other columns.")
    return table


def _lottery(counts: np.ndarray, corpus: Classified, options: SampleOptions) -> Lottery:
    """A draw is independent of any whose rows have since fitted the model. With one seed it would repeat their luck."""
    return Lottery(counts, [options.seed, options.purpose, corpus.fitted_on])


def _for_estimate(corpus: Classified, census: Census, options: SampleOptions) -> Table:
    lottery, means = (
        _lottery(allotted(census.rows, options.n), corpus, options),
        census.scores.sum(0) / census.rows.sum(),
    )
    for _, block in corpus.batches():
        lottery.add(block.places, block.groups, telling(block.scores, means))
    places, probabilities = lottery.drawn()
    return blank_sheet(corpus, rows_at(corpus.source, places), places, probabilities)


def _for_training(corpus: Classified, census: Census, options: SampleOptions) -> Table:
    counts, used = allotted(census.rows, options.n), unpack_hashes(*corpus.fitted_on)
    lottery = _lottery(SPARE * counts + len(used), corpus, options)
    for _, block in corpus.batches():
        weights = teaching(block.scores, block.chosen, census.predicted.sum(0), corpus.task.multi_label)
        lottery.add(block.places, block.groups, weights)
    places = lottery.ranked()
    rows, kept = rows_at(corpus.source, places), []
    groups = chain(*map(corpus.group_numbers, rows.to_batches()))
    for row, (key, group) in enumerate(zip(map(text_hash, corpus.premises(rows)), groups, strict=True)):
        if key not in used and counts[group]:
            used.add(key)
            kept.append(row)
            counts[group] -= 1
    if not kept:
        raise UsageError("All of the rows have already trained the model or tuned the task.")
    if len(kept) < options.n:
        log.warning(f"Only {len(kept):,} new and distinct texts were found.")
    order = np.random.default_rng(options.seed).permutation(kept)
    return blank_sheet(corpus, take(rows, order), places[order], None)
