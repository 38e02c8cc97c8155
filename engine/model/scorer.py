"""The one scoring function. Everything else only chooses which pairs it is given."""

from dataclasses import dataclass, replace

import numpy as np

from engine.model.cache import PairKeys, ScoreCache
from engine.model.logits import LOGITS, unscored
from engine.model.near_ties import Arbiter
from engine.runtime import Device, Meter, Runner
from engine.settings import Layout
from engine.task import Task
from engine.text import Arranger, Premises, Windows
from export.errors import UsageError
from export.folder import Manifest


@dataclass(frozen=True)
class Scorer:
    arranger: Arranger
    runner: Runner
    entailment: int
    contradiction: int | None
    cache: ScoreCache | None = None
    none_logit: float = 0  # of a last, blank hypothesis
    arbiter: Arbiter | None = None

    @property
    def manifest(self) -> Manifest:
        return self.arranger.manifest

    @property
    def layout(self) -> Layout:
        return self.arranger.layout

    @property
    def device(self) -> Device:
        return self.runner.device

    def score(self, premises: Premises, hypotheses: tuple[str, ...], wanted: np.ndarray, meter: Meter) -> np.ndarray:
        """`wanted` is [premises, hypotheses] of bool; the result has that shape, and holds LOGITS."""
        result, missing = unscored(*wanted.shape), wanted
        if not hypotheses[-1]:
            result[:, :-1] = self.score(premises, hypotheses[:-1], wanted[:, :-1], meter)
            result[wanted[:, -1], -1] = self.none_logit, self.none_logit, False
            return result
        if self.cache:
            keys = PairKeys(self.identity(hypotheses), premises.items, hypotheses)
            self.cache.read(keys, wanted, result)
            missing = wanted & np.isnan(result["entailment"])
            if self.cache.has_format_1 and missing.any():
                former = PairKeys(self.identity(hypotheses, former=True), premises.items, hypotheses)
                self.cache.read(former, missing, result, former=True)
                missing = wanted & np.isnan(result["entailment"])
            meter.cached += int(wanted.sum() - missing.sum()) * self.cache.lasts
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

    @property
    def near_tie(self) -> float:
        """Logits that are nearer than this need `rescore`. 0 if nothing can score them better."""
        return self.arbiter.margin if self.arbiter else 0

    def rescore(
        self, logits: np.ndarray, premises: Premises, hypotheses: tuple[str, ...], wanted: np.ndarray, meter: Meter
    ) -> None:
        """Replace the `wanted` int8 logits by fp32's."""
        if self.arbiter and wanted.any():
            exact = self.variant(self.layout, self.arbiter.runner)
            logits[wanted] = exact.score(premises, hypotheses, wanted, meter)[wanted]

    def for_task(self, task: Task) -> "Scorer":
        """Refuses a task that this model cannot do."""
        if task.needs_contradiction and self.contradiction is None:
            outputs = ", ".join(self.manifest.outputs)
            raise UsageError(
                f"This task needs the output that means contradiction. Name it with --contradiction-label: {outputs}."
            )
        for hypotheses in filter(None, (task.hypotheses, task.rule_hypotheses)):
            self.arranger.prepare(hypotheses)  # refuses one that is too long
        return replace(self, none_logit=task.none_logit)

    def identity(self, hypotheses: tuple[str, ...], *, former: bool = False) -> list[object]:
        """All that determines a pair's logits, besides the pair. Every other identity is derived from this one.

        `former` gives the one under which format 1 stored its work.
        """
        model, prefix = self.manifest, self.arranger.prepare(tuple(filter(None, hypotheses))).prefix.tolist()
        reading = model.max_tokens, self.layout, prefix, self.arranger.truncate
        return [
            model.former_fingerprint if former else model.fingerprint,
            *reading,
            self.entailment,
            self.contradiction,
        ]

    def remembering(self, memory: ScoreCache | None) -> "Scorer":
        """With `memory` as its cache, unless it has one."""
        return self if self.cache else replace(self, cache=memory)

    def variant(self, layout: Layout, runner: Runner | None = None) -> "Scorer":
        """In another layout, and with `runner` in another precision."""
        runner = runner or self.runner
        arranger = Arranger(runner.folder.manifest, self.arranger.tokenizer, layout, self.arranger.truncate)
        return replace(self, arranger=arranger, runner=runner, arbiter=None)

    def _compute(self, premises: Premises, hypotheses: tuple[str, ...], wanted: np.ndarray, meter: Meter) -> np.ndarray:
        sequences, fitted = self.arranger.arrange(premises, hypotheses, wanted, self.runner.grouping)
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
        manifest = self.manifest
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
        place = {name: index for index, name in enumerate(self.manifest.outputs)}
        outputs = self.runner.run(sequences, meter)[:, [place[name] for name in self.names]]
        meter.pairs += int(wanted.sum())
        return pooled(fitted, outputs, outputs)[wanted[wanted.any(1)]]


def pooled(fitted: Windows, entailment: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """The readings' logits, [readings, ...], as their pairs' LOGITS."""
    logits = np.empty((len(fitted.truncated), *entailment.shape[1:]), LOGITS)
    logits["entailment"], logits["margin"] = fitted.mean(entailment), fitted.highest(margin)
    logits["truncated"].T[:] = fitted.truncated
    return logits
