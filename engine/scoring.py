"""The one scoring function. Everything else only chooses which pairs it is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from engine import windows
from engine.cache import PairKeys, ScoreCache
from engine.layout import Hypotheses, Sequences
from engine.logits import LOGITS, unscored
from engine.premises import Premise
from engine.runner import Meter, Runner
from engine.settings import Layout
from engine.task import Task
from engine.tokens import Tokenizer, Tokens
from export.errors import UsageError
from export.folder import Manifest

MIN_ROOM = 8  # tokens that a hypothesis must leave for the text


@dataclass
class Premises:
    """Distinct premises. Each is tokenized when it is first scored, and only then."""

    items: Sequence[Premise]
    _tokens: dict[int, Tokens] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.items)

    def tokens(self, rows: list[int], tokenizer: Tokenizer) -> list[Tokens]:
        if new := [row for row in rows if row not in self._tokens]:
            self._tokens.update(zip(new, tokenizer.encode([self.items[row] for row in new]), strict=True))
        return [self._tokens[row] for row in rows]


class Arranger:
    """Turns the pairs wanted into sequences."""

    def __init__(self, manifest: Manifest, tokenizer: Tokenizer, layout: Layout, truncate: bool) -> None:
        if layout == "shared" and not manifest.shared_layout:
            raise UsageError(f"{manifest.source} runs only in the pair layout. Leave out --layout shared.")
        self.manifest, self.tokenizer, self.layout, self.truncate = manifest, tokenizer, layout, truncate
        self.prepare = lru_cache(maxsize=16)(self._prepare)

    def arrange(
        self, premises: Premises, hypotheses: tuple[str, ...], wanted: np.ndarray
    ) -> tuple[Sequences, windows.Windows]:
        """Pairs are numbered in the order of `wanted.nonzero()`. A model that reads no pairs gets one a premise."""
        prepared = self.prepare(hypotheses)
        rows = np.flatnonzero(wanted.any(1))
        premise, hypothesis = (wanted[rows] if self.manifest.reads_pairs else np.ones((len(rows), 1))).nonzero()
        tokens = premises.tokens(rows.tolist(), self.tokenizer)
        # Truncated pairs use every token, as the transformers pipeline does.
        exact_room = self.truncate and self.layout == "pair"
        fitted = windows.fit(
            tokens, premise, self._room(prepared)[hypothesis], truncate=self.truncate, exact_room=exact_room
        )
        return Sequences(fitted.tokens, prepared, fitted.window, hypothesis[fitted.pair]), fitted

    def lengths(self, premises: Premises) -> np.ndarray:
        """How many tokens of each premise the model reads."""
        lengths = np.array([len(item.ids) for item in premises.tokens(list(range(len(premises))), self.tokenizer)])
        return np.minimum(lengths, self.manifest.max_tokens) if self.truncate else lengths

    def truncates(self, premises: Premises, hypotheses: tuple[str, ...]) -> np.ndarray:
        """For each premise, whether some of its text goes unread beside the longest hypothesis."""
        wanted = np.zeros((len(premises), len(hypotheses)), bool)
        wanted[:, self.prepare(hypotheses).lengths.argmax()] = True
        return (
            self.arrange(premises, hypotheses, wanted)[1].truncated if self.truncate else np.zeros(len(premises), bool)
        )

    def _room(self, prepared: Hypotheses) -> np.ndarray:
        return self.manifest.max_tokens - self.tokenizer.frame.size - prepared.lengths

    def _prepare(self, hypotheses: tuple[str, ...]) -> Hypotheses:
        hypotheses = hypotheses if self.manifest.reads_pairs else ("",)
        tokens = [item.ids for item in self.tokenizer.encode([Premise(hypothesis) for hypothesis in hypotheses])]
        prepared = Hypotheses(tokens, self.tokenizer.frame, self.layout, self.manifest.prefix)
        if self._room(prepared).min() < MIN_ROOM:
            longest = prepared.lengths.argmax()
            raise UsageError(
                f"The hypothesis {hypotheses[longest][:60]!r}… is too long: its {prepared.lengths[longest]} tokens "
                f"leave no room for the text in the model's window of {self.manifest.max_tokens}. Shorten it."
            )
        return prepared


@dataclass(frozen=True)
class Scorer:
    arranger: Arranger
    runner: Runner
    entailment: int
    contradiction: int | None
    cache: ScoreCache | None = None

    def score(self, premises: Premises, hypotheses: tuple[str, ...], wanted: np.ndarray, meter: Meter) -> np.ndarray:
        """`wanted` is [premises, hypotheses] of bool; the result has that shape, and holds LOGITS."""
        result, missing = unscored(*wanted.shape), wanted
        if self.cache:
            keys = PairKeys(self.identity(hypotheses), premises.items, hypotheses)
            self.cache.read(keys, wanted, result)
            missing = wanted & np.isnan(result["entailment"])
            meter.cached += int(wanted.sum() - missing.sum())
        if missing.any():
            result[missing] = self._compute(premises, hypotheses, missing, meter)
            if self.cache:
                self.cache.write(keys, missing, result)
        return result

    def fill(
        self, logits: np.ndarray, premises: Premises, hypotheses: tuple[str, ...], wanted: np.ndarray, meter: Meter
    ) -> None:
        """Score the `wanted` pairs that `logits` lacks, into it."""
        if (missing := wanted & np.isnan(logits["entailment"])).any():
            logits[missing] = self.score(premises, hypotheses, missing, meter)[missing]

    def for_task(self, task: Task) -> "Scorer":
        """Refuses a task that this model cannot do."""
        if task.needs_contradiction and self.contradiction is None:
            outputs = ", ".join(self.arranger.manifest.outputs)
            raise UsageError(
                f"This task needs the output that means contradiction. Name it with --contradiction-label: {outputs}."
            )
        for hypotheses in filter(None, (task.hypotheses, task.rule_hypotheses)):
            self.arranger.prepare(hypotheses)  # refuses one that is too long
        return self

    def identity(self, hypotheses: tuple[str, ...]) -> list[object]:
        """All that determines a pair's logits, besides the pair. The fingerprint covers model and precision."""
        arranger, outputs = self.arranger, (self.entailment, self.contradiction)
        prefix = arranger.prepare(hypotheses).prefix.tolist()
        return [
            arranger.manifest.fingerprint,
            arranger.manifest.max_tokens,
            arranger.layout,
            prefix,
            arranger.truncate,
            *outputs,
        ]

    def _compute(self, premises: Premises, hypotheses: tuple[str, ...], wanted: np.ndarray, meter: Meter) -> np.ndarray:
        sequences, fitted = self.arranger.arrange(premises, hypotheses, wanted)
        outputs = self.runner.run(sequences, meter)
        entailment = outputs[:, self.entailment]
        margin = entailment - (np.nan if self.contradiction is None else outputs[:, self.contradiction])
        meter.pairs += len(fitted.truncated)
        return pooled(fitted, entailment, margin)


@dataclass(frozen=True)
class HeadScorer(Scorer):
    """A fixed head reads each premise once. A label's output stands for both logits of its pair."""

    names: tuple[str, ...] = ()  # the task's labels, in its order

    def for_task(self, task: Task) -> Scorer:
        manifest = self.arranger.manifest
        if set(task.names) != set(manifest.outputs) or task.multi_label != (manifest.head == "multi"):
            raise UsageError(
                f"{manifest.source} has a fixed {manifest.head}-label head for {', '.join(manifest.outputs)}, "
                "and cannot score other labels. Leave out --task and --labels, or choose an NLI model."
            )
        if task.rule_hypotheses:
            raise UsageError(
                f"{manifest.source} has a fixed head, and cannot score the rule's hypothesis "
                f"{task.rule_hypotheses[0]!r}. Leave out --task, or remove that rule."
            )
        return replace(self, names=tuple(task.names))

    def score(self, premises: Premises, hypotheses: tuple[str, ...], wanted: np.ndarray, meter: Meter) -> np.ndarray:
        return super().score(premises, self.names, wanted, meter)

    def _compute(self, premises: Premises, hypotheses: tuple[str, ...], wanted: np.ndarray, meter: Meter) -> np.ndarray:
        sequences, fitted = self.arranger.arrange(premises, hypotheses, wanted)
        place = {name: index for index, name in enumerate(self.arranger.manifest.outputs)}
        outputs = self.runner.run(sequences, meter)[:, [place[name] for name in self.names]]
        meter.pairs += int(wanted.sum())
        return pooled(fitted, outputs, outputs)[wanted[wanted.any(1)]]


def pooled(fitted: windows.Windows, entailment: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """The readings' logits, [readings, ...], as their pairs' LOGITS."""
    logits = np.empty((len(fitted.truncated), *entailment.shape[1:]), LOGITS)
    logits["entailment"], logits["margin"] = fitted.mean(entailment), fitted.highest(margin)
    logits["truncated"].T[:] = fitted.truncated
    return logits
