"""The part of a corpus that a blend is fitted to. Its cost does not depend on the corpus's size."""

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from engine.analysis.tuning.blend_fitter import Scored
from engine.analysis.tuning.evidence import score_all
from engine.model import BYTES_A_TOKEN, Embedder, Scorer, can_use_int8, place_model
from engine.predict import embed_texts
from engine.runtime import Meter
from engine.settings import Settings
from engine.task import Task
from engine.text import Corpus, Premise
from export.errors import UsageError

log = logging.getLogger(__name__)

CORPUS_ROWS = 4000  # that the embedding model reads, within:
EMBEDDED_TOKENS = 200_000
SCORED_ROWS = 700  # that the NLI model reads, within:
SCORED_TOKENS = 220_000
MIN_SCORED_ROWS = (100, 300)  # two for each label, within these
MIN_TEXTS = 20
INT8_OPERATIONS = 1.5e13  # from here on, converting a model to int8 takes less time than it saves


def draw_sample(corpus: Corpus, seed: int) -> list[Premise]:
    """Distinct texts in random order."""
    return distinct_texts(corpus.sample(2 * CORPUS_ROWS, seed))


def distinct_texts(drawn: list[Premise]) -> list[Premise]:
    premises = list({premise.text: premise for premise in drawn}.values())[:CORPUS_ROWS]
    if len(premises) < MIN_TEXTS:
        raise UsageError(
            f"--unlabelled has {len(premises)} distinct texts. A blend needs {MIN_TEXTS}, or better thousands."
        )
    return premises


def sample_sizes(task: Task, premises: list[Premise]) -> tuple[int, int]:
    """How many of the premises the NLI model reads, and how many the embedding model does."""
    least = np.clip(2 * len(task.labels), *MIN_SCORED_ROWS)
    scored = int(np.clip(SCORED_TOKENS / _pair_tokens(task, premises), least, SCORED_ROWS))
    embedded = int(EMBEDDED_TOKENS / _tokens(premise.text for premise in premises))
    return min(scored, len(premises)), min(max(embedded, scored), len(premises))


def sample_settings(task: Task, premises: list[Premise], settings: Settings) -> Settings:
    """With int8, if that is allowed and repays its conversion. The blend hardly notices the difference."""
    folder, device = place_model(settings)
    model, tokens = folder.manifest, sample_sizes(task, premises)[0] * _pair_tokens(task, premises)
    repays = tokens * 24 * model.layers * model.width**2 > INT8_OPERATIONS and not model.head
    if settings.precision or not (repays and can_use_int8(model, device, settings)):
        return settings
    try:
        place_model(quick := replace(settings, precision="int8"))
    except UsageError as error:
        log.warning("The sample is scored without int8. %s", error)
        return settings
    return quick


def read_sample(
    task: Task, premises: list[Premise], scorer: Scorer, embedder: Embedder, meter: Meter
) -> tuple[np.ndarray, Scored]:
    """The corpus's embeddings, and its first rows as both models read them."""
    scored, embedded = sample_sizes(task, premises)
    logits = score_all(task, premises[:scored], scorer, meter, f"a sample of {scored:,} texts of the corpus")
    embeddings = embed_texts(embedder, premises[:embedded], meter)
    return embeddings, Scored(logits, embeddings[:scored])


def _pair_tokens(task: Task, premises: list[Premise]) -> float:
    """For one premise and all labels."""
    return len(task.labels) * (_tokens(premise.string for premise in premises) + _tokens(task.hypotheses) + 3)


def _tokens(texts: Iterable[str]) -> float:
    return float(np.mean([len(text.encode()) for text in texts])) / BYTES_A_TOKEN + 1
