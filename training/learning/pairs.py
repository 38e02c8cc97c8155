"""`engine train --pairs`: a general NLI model from premise, hypothesis and label rows."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse

from engine.analysis import LABEL, Counts, Labelled, labels_in, overall, read_labelled, read_table, render
from engine.io import find_column, strings
from engine.model import CONTRADICTION, ENTAILMENT, find_outputs
from engine.settings import Settings
from engine.task import Task
from engine.text import Premises
from export.errors import UsageError
from export.pretrained import load_classifier
from training.learning.loop import Schedule, fit
from training.learning.methods import Trained, hold_out, record_of
from training.learning.naming import progress_file
from training.learning.objectives import Classifying, Examples
from training.model import Student, by_size, last_layer, new_student
from training.settings import TrainOptions

THREE = ["entailment", "neutral", "contradiction"]
TWO = ["entailment", "not_entailment"]
UNDECIDED = ("-", "-1")  # how SNLI and MNLI mark pairs on which their annotators disagreed


def read_pairs(data: Any, options: TrainOptions) -> tuple[Labelled, list[str], str]:
    """The rows, the classes, and the hypotheses' column. Rows with one premise stay together in the split."""
    known, settings = options.learning.known, options.learning.settings
    column = settings.text_column or "premise"
    table, _ = read_table(data, known.reading, None, column)
    hypotheses = find_column(table.schema, "hypothesis")
    spellings = labels_in(table, [known.label_column or LABEL], False)[0]
    meanings = [_meaning(name) for name in spellings]
    classes = TWO if options.merge or "not_entailment" in meanings or "neutral" not in meanings else THREE
    if not {"entailment"} < set(meanings) - {None}:
        raise UsageError("--pairs needs rows labelled entailment, and rows labelled otherwise.")
    spelt = Task.from_labels(spellings)
    texts = zip(render(table, spelt, column), strings(table, hypotheses), strict=True)
    rows = read_labelled(table, spelt, known, [premise if claim.strip() else "empty" for premise, claim in texts])
    merged = [meaning if meaning in (*classes, None) else "not_entailment" for meaning in meanings]
    merging = np.array([[meaning == name for name in classes] for meaning in merged])
    rows = replace(rows, labels=sparse.csr_array(rows.truth @ merging))
    return rows.without(rows.truth.sum(1) == 0, "not_coded").sample(known.samples, settings.seed), classes, hypotheses


def learn_pairs(rows: Labelled, classes: list[str], column: str, options: TrainOptions, saved: Path) -> Trained:
    learning, settings = options.learning, options.learning.settings
    student = new_student(settings, classes, prefix=[])
    student.lay_out(settings.layout or "pair", ("",))
    _keep_what_it_knows(student, classes, settings)
    parts = hold_out(rows, learning)
    fitted, held = (
        Classifying(student, Examples(Premises(part.premises), part.truth, False), strings(part.table, column))
        for part in parts
    )
    truth, metric = held.examples.targets, learning.known.metric or "macro_f1"

    def validate() -> float:
        shares = np.zeros(truth.shape)
        with torch.no_grad():
            for some in by_size(held.sizes, student.budget):
                shares[some] = held.logits(some).softmax(1).cpu().numpy()
        return float(overall(Counts.of(truth, shares), False)[metric])

    schedule = Schedule.of("pairs", learning.schedule, student, len(fitted.sizes), settings.seed)
    file = progress_file(
        saved, student, options, rows.premises, strings(rows.table, column), rows.truth.tolist(), split=(rows, parts[1])
    )
    history = fit(student, fitted, schedule, validate=validate, validation_rows=len(truth), saved=file)
    record = {"method": "pairs", "rows": len(fitted.sizes), "validation_rows": len(truth), "metric": metric}
    return Trained(student, None, record | record_of(student, schedule, history), parts[1])


def _meaning(name: str) -> str | None:
    if name in UNDECIDED:
        return None
    if ENTAILMENT.match(name):
        return "entailment"
    if CONTRADICTION.match(name):
        return "contradiction" if name.casefold().startswith("contra") else "not_entailment"
    if name.casefold() == "neutral":
        return "neutral"
    raise UsageError(
        f"A pair is labelled {name!r}. Write entailment, neutral, contradiction or not_entailment: "
        "data sets differ in what their numbers mean."
    )


def _keep_what_it_knows(student: Student, classes: list[str], settings: Settings) -> None:
    """Starting from an NLI model, each class gets the old output that is nearest in meaning."""
    with suppress(UsageError), torch.no_grad():
        entailment, contradiction = find_outputs(student.start.manifest, settings)
        others = [index for index in range(len(student.start.manifest.outputs)) if index != entailment]
        neutral = [index for index in others if index != contradiction] or others
        sources = {"entailment": [entailment], "neutral": neutral, "contradiction": [contradiction]}
        old, new = last_layer(load_classifier(student.start)), last_layer(student.network)
        for index, name in enumerate(classes):
            picked = others if contradiction is None and name != "entailment" else sources.get(name, others)
            for theirs, ours in zip(old.parameters(), new.parameters(), strict=True):
                ours[index] = theirs[picked].mean(0)
