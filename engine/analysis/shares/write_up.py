"""The page about a corpus, and the paragraph for a paper's methods."""

import re
from typing import Any

import numpy as np

from engine.analysis.pages import input_name, page
from engine.analysis.shares.classified import Census, Classified
from engine.analysis.shares.sheet import FilledSheet
from engine.io import rows_at
from engine.settings import EstimateOptions
from export.errors import UsageError

CHARTED_LABELS = 24  # the largest; with groups, each gets a chart
CHARTED_GROUPS = 60
QUOTED_CHARACTERS = 400


def methods_paragraph(
    corpus: Classified, result: dict[str, Any], sheet: FilledSheet | None, options: EstimateOptions
) -> str:
    task, record = corpus.task, corpus.record
    kind = f"{'any number' if task.multi_label else 'one'} of {len(task.names)} labels"
    sentences = [f"Each of {result['rows']:,} texts was given {kind} by a model whose name the file does not record."]
    if record:
        revision = f", revision {record['revision']}" if record["revision"] else ""
        names = ("precision", "layout", "long_text", "agreement", "seed")
        settings = "; ".join(
            f"{name.replace('_', ' ')}: {value}" for name in names if (value := record["settings"][name]) is not None
        )
        hypotheses = " ".join(f'{label.name}: "{label.hypothesis}"' for label in task.own_labels)
        sentences = [
            f"Each of {result['rows']:,} texts was given {kind} by the model {record['model']}{revision}, "
            f"run with nli-engine {record['version']} ({settings}).",
            *["Its scores were blended with a sentence embedding."] * bool(record["task"].get("blend")),
            *["Rules decided some labels."] * task.has_rules,
            *["It was fitted to known labels."] * any(corpus.fitted_on),
            f"The hypotheses were: {hypotheses}",
        ]
    if not sheet:
        return " ".join([*sentences, "Shares count the predictions, and are not corrected for the model's mistakes."])
    design = "a simple random sample" if sheet.probabilities is None else "a sample with known, unequal probabilities"
    left_out = sum(sheet.skipped.values())
    return " ".join(
        [
            *sentences,
            f"{result['coded_rows']:,} texts, {design}, were coded separately.",
            *[f"Another {left_out:,} got no code, and are taken as missing at random."] * bool(left_out),
            "Shares are regression estimates: the mean score over all texts, corrected by the coded texts with "
            "inverse-probability weights, as in prediction-powered inference and design-based supervised learning.",
            "The 95% intervals cover the sampling of the coded texts"
            + (f", clustered by {column}," if (column := options.known.document_column) else ",")
            + " and take the codes as true.",
        ]
    )


def shares_report(corpus: Classified, census: Census, result: dict[str, Any], input: object) -> str:
    overall = sorted((row for row in result["shares"] if row["group"] is None), key=lambda row: -row["share"])
    by_label: dict[str, list[dict[str, Any]]] = {row["label"]: [] for row in overall[:CHARTED_LABELS]}
    for row in result["shares"]:
        if row["group"] is not None and row["label"] in by_label:
            by_label[row["label"]].append(row)
    groups = [row["group"] for row in next(iter(by_label.values()))]
    over_time = len(groups) > 2 and all(re.fullmatch(r"([12]\d{3}(-\d\d){0,2})?", group) for group in groups)
    return page(
        "shares.html",
        name=input_name(input),
        result=result,
        overall=overall,
        by_label=by_label if groups and (over_time or len(groups) <= CHARTED_GROUPS) else {},
        over_time=over_time,
        times=_times(groups) if over_time else {},
        typical=_typical(corpus, census),
    )


def _times(groups: list[str]) -> dict[str, float]:
    """Each date's place from 0 to 1, so that a gap in time shows as one."""
    days = {group: np.datetime64(group, "D").astype(int) for group in groups if group}
    first, last = min(days.values()), max(days.values())
    return {group: float((day - first) / max(last - first, 1)) for group, day in days.items()}


def _typical(corpus: Classified, census: Census) -> dict[str, list[str]]:
    places = np.unique(census.typical[census.typical >= 0])
    try:
        premises = corpus.premises(rows_at(corpus.source.select(corpus.renderer.columns), places))
    except UsageError:  # --keep left the texts out
        return {}
    texts = {
        place: text.text[:QUOTED_CHARACTERS] + "…" * (len(text.text) > QUOTED_CHARACTERS)
        for place, text in zip(places.tolist(), premises, strict=True)
    }
    own = zip(corpus.task.names, census.typical.T.tolist(), strict=True)
    return {name: list(dict.fromkeys(texts[place] for place in some if place >= 0)) for name, some in own}
