"""`engine train --pairs`: a general NLI model from premise, hypothesis and label rows."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from engine.entailment import CONTRADICTION, ENTAILMENT, find_outputs
from engine.evaluation.coding import LABEL, names_in
from engine.evaluation.labelled import Labelled, read_labelled, read_table, render
from engine.evaluation.metrics import Counts, overall
from engine.premises import find_column, strings
from engine.scoring import Premises
from engine.task import Task
from export.errors import UsageError
from training.checkpoints import load_classifier
from training.loop import Schedule, fit
from training.methods import Trained, hold_out, progress_file, record_of
from training.network import last_layer
from training.objectives import Classifying, Examples
from training.settings import TrainOptions
from training.student import Student, by_size

THREE = ["entailment", "neutral", "contradiction"]
TWO = ["entailment", "not_entailment"]
UNDECIDED = ("-", "-1")  # how SNLI and MNLI mark pairs on which their annotators disagreed


def read_pairs(data: Any, options: TrainOptions) -> tuple[Labelled, list[str], str]:
    """The rows, the classes, and the hypotheses' column. Rows with one premise stay together in the split."""
    column = options.text_column or "premise"
    table, _ = read_table(data, options, None, column)
    hypotheses = find_column(table.schema, "hypothesis")
    spellings = names_in(table, [options.label_column or LABEL], multi_label=False)
    meanings = [_meaning(name) for name in spellings]
    classes = TWO if options.merge or "not_entailment" in meanings or "neutral" not in meanings else THREE
    if not {"entailment"} < set(meanings) - {None}:
        raise UsageError("--pairs needs rows labelled entailment, and rows labelled otherwise.")
    spelt = Task.from_labels(spellings)
    texts = zip(render(table, spelt, column), strings(table, hypotheses), strict=True)
    rows = read_labelled(table, spelt, options, [premise if claim.strip() else "empty" for premise, claim in texts])
    merged = [meaning if meaning in (*classes, None) else "not_entailment" for meaning in meanings]
    rows = replace(rows, truth=rows.truth @ np.array([[meaning == name for name in classes] for meaning in merged]))
    return rows.without(rows.truth.sum(1) == 0, "not_coded").sample(options.samples, options.seed), classes, hypotheses


def learn_pairs(rows: Labelled, classes: list[str], column: str, options: TrainOptions, saved: Path) -> Trained:
    student = Student(options, classes, prefix=[])
    student.lay_out(options.layout or "pair", ("",))
    _keep_what_it_knows(student, classes)
    fitted, held = (
        Classifying(student, Examples(Premises(part.premises), part.truth, False), strings(part.table, column))
        for part in hold_out(rows, options)
    )
    truth, metric = held.examples.targets, options.metric or "macro_f1"

    def validate() -> float:
        shares = np.zeros(truth.shape)
        with torch.no_grad():
            for some in by_size(held.sizes, student.budget):
                shares[some] = held.logits(some).softmax(1).cpu().numpy()
        return float(overall(Counts.of(truth, shares), False)[metric])

    schedule = Schedule.of("pairs", options, student, len(fitted.sizes))
    file = progress_file(saved, student, rows.premises, strings(rows.table, column), rows.truth.tolist())
    history = fit(student, fitted, schedule, validate=validate, validation_rows=len(truth), saved=file)
    record = {"method": "pairs", "rows": len(fitted.sizes), "validation_rows": len(truth), "metric": metric}
    return Trained(student, None, record | record_of(student, schedule, history))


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


def _keep_what_it_knows(student: Student, classes: list[str]) -> None:
    """Starting from an NLI model, each class gets the old output that is nearest in meaning."""
    with suppress(UsageError), torch.no_grad():
        entailment, contradiction = find_outputs(student.start, student.settings)
        others = [index for index in range(len(student.start.outputs)) if index != entailment]
        neutral = [index for index in others if index != contradiction] or others
        sources = {"entailment": [entailment], "neutral": neutral, "contradiction": [contradiction]}
        old, new = last_layer(load_classifier(student.checkpoint)), last_layer(student.network)
        for index, name in enumerate(classes):
            picked = others if contradiction is None and name != "entailment" else sources.get(name, others)
            for theirs, ours in zip(old.parameters(), new.parameters(), strict=True):
                ours[index] = theirs[picked].mean(0)
