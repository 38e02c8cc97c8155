"""One job's part in a run: its predictor, its columns and its counts."""

import json
from dataclasses import astuple
from typing import Any

from engine.io import Journal
from engine.model import ChunkBudget, ScoreCache
from engine.predict import Job, Predictor, find_evidence
from engine.run.columns import result_batch, result_schema
from engine.run.tally import Tally
from engine.runtime import Meter
from engine.text import Corpus, Premise, Premises, Texts
from export.identity import digest


class JobPart:
    """Under --agreement, making one certifies its plan."""

    def __init__(self, job: Job, corpus: Corpus, journal: Journal, memory: ScoreCache | None) -> None:
        self.job, self.renderer, self.columns, self.tally = job, corpus.renderer, result_schema(job), Tally(job.task)
        self.certificate = job.certify(corpus, journal, self.tally.work)
        self.predictor, self.record = job.predictor(self.certificate, memory), job.record(self.certificate)
        self._journal, self._former = journal, None
        # Format 1 saved progress under the record. Its cascade could miss rare labels, so that work is not reused.
        if journal.has_format_1 and not self.certificate:
            former = self.record | {"fingerprint": job.manifest.former_fingerprint}
            journal.migrate(digest("pace", former), self.predictor.identity)
            self._former = digest(former)
        # Chunks must be cut where the first attempt cut them, even on a machine with other cores.
        saved = journal.remember(self.predictor.identity, lambda: json.dumps(astuple(self.predictor.budget)).encode())
        self.budget = ChunkBudget(*json.loads(saved))

    def key(self, texts: Texts) -> bytes:
        """Under which a chunk's results are saved."""
        key = self.predictor.identity + (content := texts.digest())
        if self.job.settings.explain:
            return key + b"evidence"
        if self._former and self._was_right_in_format_1(list(texts.premises)):
            self._journal.migrate(self._former + content, key)
        return key

    def stored_record(self) -> dict[str, Any]:
        """For the output's metadata, with what `evaluate` needs to leave out the rows that fitted the job."""
        fitted_on = [hashes for hashes in (self.job.manifest.trained_on, self.job.task.tuned_on) if hashes]
        return self.record | {"text_column": self.job.settings.text_column, "fitted_on": fitted_on}

    def _was_right_in_format_1(self, premises: list[Premise]) -> bool:
        """That version knew no status for unknown tokens, and missed keywords in scripts without spaces."""
        if any(rule.contains for label in self.job.task.labels for rule in label.rules):
            return all(premise.string.isascii() for premise in premises)
        return not self.job.tokenizer.mostly_unknown(premises).any()


def result_bytes(job: Job, predictor: Predictor, premises: Premises, texts: Texts, meter: Meter) -> bytes:
    """A chunk's new columns, as they are saved and as a worker sends them."""
    predictions, unknown = predictor.predict(premises, meter), job.tokenizer.mostly_unknown(premises.items)
    evidence = (
        find_evidence(job.exact.scorer, job.task, premises.items, predictions, meter) if job.settings.explain else None
    )
    batch = result_batch(job.task, predictions, unknown, evidence, texts.rows, result_schema(job))
    return batch.serialize().to_pybytes()
