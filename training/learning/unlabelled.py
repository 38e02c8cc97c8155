"""A corpus to learn from without labels, and its paraphrases."""

import json
import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from transformers import AutoModelForSeq2SeqLM

from engine.io import Count, Journal, SavedJournal, find_column, sample_rows, showing, strings
from engine.settings import Settings
from engine.task import Task
from engine.text import Premise, Renderer, open_corpus
from export.checkpoint import open_checkpoint
from export.errors import UsageError
from export.identity import digest
from export.pretrained import load_model, load_tokenizer
from training.model import choose_torch_device
from training.settings import LearningOptions

log = logging.getLogger(__name__)

MAX_TEXTS = 50_000  # a larger corpus is sampled
GUESSED_TEXTS = 5000  # of those, how many MixText uses
TRANSLATED_AT_ONCE = 16
TRANSLATED_TOKENS = 256


@dataclass(frozen=True)
class Unlabelled:
    premises: list[Premise]
    paraphrases: list[list[Premise]]  # for each premise; there may be none


def corpus_digest(task: Task, options: LearningOptions) -> str | None:
    return digest(repr(_sample(task, options)[0].to_pylist())).hex() if options.unlabelled else None


def _sample(task: Task, options: LearningOptions) -> tuple[pa.Table, Renderer]:
    with open_corpus(options.unlabelled, options.known.reading, task.premise, options.settings.text_column) as corpus:
        return sample_rows(corpus.source, MAX_TEXTS, options.settings.seed), corpus.renderer


def read_unlabelled(task: Task, options: LearningOptions, saved: Path) -> Unlabelled | None:
    if not options.unlabelled:
        return None
    table, renderer = _sample(task, options)
    rendered = renderer.render(table)
    rows = [row for row, premise in enumerate(rendered) if isinstance(premise, Premise)]
    if not rows:
        raise UsageError(f"{options.unlabelled} has no text to learn from. Check --text-column.")
    column, versions = renderer.text_columns[0], []
    if options.paraphrase_column:
        versions.append(strings(table, find_column(table.schema, options.paraphrase_column)))
    if options.back_translate:
        texts = strings(table, column)[:GUESSED_TEXTS]
        with closing(SavedJournal(saved)) as journal:  # kept until training ends
            for model, prompt in _translators(options.back_translate):
                texts = translate([prompt + text for text in texts], model, options.settings, journal)
        versions.append([*texts, *[""] * (len(table) - len(texts))])
    place = table.schema.get_field_index(column)
    others = [renderer.render(table.set_column(place, column, pa.array(texts, pa.string()))) for texts in versions]
    return Unlabelled(
        [premise for premise in rendered if isinstance(premise, Premise)],
        [[premise for version in others if isinstance(premise := version[row], Premise)] for row in rows],
    )


def _translators(given: str) -> list[tuple[str, str]]:
    """The model and the prompt for the way there, and for the way back."""
    model, *rest = map(str.strip, given.split(","))
    if len(rest) == 1 and rest != [model]:
        return [(model, ""), (rest[0], "")]
    own, other = rest if len(rest) == 2 else ("English", "German")
    return [(model, f"translate {own} to {other}: "), (model, f"translate {other} to {own}: ")]


def translate(texts: Sequence[str], name: str, settings: Settings, journal: Journal) -> list[str]:
    checkpoint, device = open_checkpoint(name, None), choose_torch_device(settings.device, settings.threads)
    model, tokenizer = load_model(AutoModelForSeq2SeqLM, checkpoint)[0].to(device.name), load_tokenizer(checkpoint)

    def translated(batch: list[str]) -> bytes:
        inputs = tokenizer(batch, padding=True, truncation=True, max_length=TRANSLATED_TOKENS, return_tensors="pt")
        # Sampled, because the likeliest way back is too often the text itself.
        torch.manual_seed(settings.seed)
        outputs = model.generate(
            **{key: inputs[key].to(device.name) for key in ("input_ids", "attention_mask")},
            do_sample=True,
            num_beams=1,
            top_k=10,
            temperature=0.9,
            max_length=min(2 * inputs["input_ids"].shape[1] + 8, TRANSLATED_TOKENS),
        )
        return json.dumps(tokenizer.batch_decode(outputs, skip_special_tokens=True)).encode()

    log.info(f"Translating {len(texts):,} texts with {checkpoint.source}.")
    order, results = np.argsort([len(text) for text in texts], kind="stable").tolist(), list(texts)
    with showing(done := Count(), len(texts)):
        for start in range(0, len(texts), TRANSLATED_AT_ONCE):
            rows = order[start : start + TRANSLATED_AT_ONCE]
            batch = [texts[row] for row in rows]
            key = digest(checkpoint.identity, settings.seed, batch)
            journal.migrate(digest(name, checkpoint.revision, settings.seed, batch), key)
            for row, text in zip(rows, json.loads(journal.remember(key, lambda: translated(batch))), strict=True):  # noqa: B023
                results[row] = text
            done.done += len(rows)
    return results
