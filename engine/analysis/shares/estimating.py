"""`engine estimate`: each label's share of a corpus."""

import logging
from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from engine.analysis.known.loading import document_numbers
from engine.analysis.shares.classified import Census, Classified, open_classified
from engine.analysis.shares.correction import Coded, Correction
from engine.analysis.shares.regression_rows import write_regression_rows
from engine.analysis.shares.sheet import FilledSheet, read_sheet
from engine.analysis.shares.write_up import methods_paragraph, shares_report
from engine.io import check_new_file, check_targets, natural_order, write_json, write_text
from engine.settings import EstimateKeywords, EstimateOptions
from engine.task import GivenTask
from export.errors import UsageError

log = logging.getLogger(__name__)


def estimate(
    classified: Any, coded: Any = None, task: GivenTask = None, **options: Unpack[EstimateKeywords]
) -> dict[str, Any]:
    """`classified` and `coded` are paths or tables. Without `coded`, the shares are the uncorrected predictions."""
    chosen = EstimateOptions.parse(options)
    if coded is None and chosen.output:
        raise UsageError("-o writes the coded labels beside the predicted ones. Name the coded sheet with --coded.")
    with open_classified(classified, task, chosen.corpus) as corpus:
        sheet = None if coded is None else read_sheet(coded, corpus, chosen)
        inputs = [*corpus.source.paths, *(sheet.paths if sheet else ())]
        check_targets([chosen.json, chosen.report, chosen.output], inputs)
        if chosen.output:
            check_new_file(chosen.output, inputs, chosen.overwrite)
        census = corpus.census()
        rows = int(census.rows.sum())
        known = _joined(sheet, corpus, rows, chosen.known.document_column) if sheet else None
        result: dict[str, Any] = {
            "rows": rows,
            "coded_rows": len(sheet.places) if sheet else 0,
            "skipped": sheet.skipped if sheet else {},
            "corrected": bool(sheet),
            "by": chosen.corpus.by,
            "shares": list(_shares(corpus, census, known, bool(chosen.corpus.by))),
        }
        result["methods"] = methods_paragraph(corpus, result, sheet, chosen)
        if chosen.output and sheet and known:
            write_regression_rows(chosen.output, corpus, sheet.places, known, rows)
        if chosen.report:
            write_text(chosen.report, shares_report(corpus, census, result, classified))
    if chosen.json:
        write_json(chosen.json, result)
    for path in filter(None, [chosen.output, chosen.report]):
        log.info("Wrote %s", path)
    return result


def _joined(sheet: FilledSheet, corpus: Classified, rows: int, document_column: str | None) -> Coded:
    batch = pa.concat_batches(sheet.rows.to_batches())
    block = corpus.block(batch, sheet.places)
    if len(block.places) < len(sheet.places):
        raise UsageError(
            "Some coded rows have no prediction in this corpus. Give the corpus that they were drawn from."
        )
    probabilities = np.full(len(batch), len(batch) / rows) if sheet.probabilities is None else sheet.probabilities
    # Rows left blank or deleted lower every row's chance of being coded.
    probabilities = probabilities * min((1 / probabilities).sum() / rows, 1)
    documents = document_numbers(sheet.rows, document_column, corpus.premises(batch)) if document_column else None
    return Coded(sheet.truth.astype(float), block.scores.astype(float), probabilities, block.groups, documents)


def _shares(corpus: Classified, census: Census, coded: Coded | None, grouped: bool) -> Iterator[dict[str, Any]]:
    """The whole corpus first, as the group None."""
    task, names = corpus.task, corpus.group_names
    correction = coded and Correction(coded, not task.multi_label)
    groups = sorted(np.flatnonzero(census.rows).tolist() * grouped, key=lambda group: natural_order(names[group]))
    for group in [None, *groups]:
        own = slice(None) if group is None else [group]
        rows = int(census.rows[own].sum())
        predicted = census.predicted[own].sum(0) / rows
        found = correction.shares(census.scores[own].sum(0) / rows, rows, group).T.tolist() if correction else None
        count = 0 if coded is None else len(coded.groups) if group is None else int((coded.groups == group).sum())
        for index, label in enumerate(task.names):
            share, low, high = found[index] if found else (float(predicted[index]), None, None)
            yield {
                "group": None if group is None else names[group],
                **{"label": label, "share": share, "low": low, "high": high},
                **{"predicted_share": float(predicted[index]), "rows": rows, "coded_rows": count},
            }
