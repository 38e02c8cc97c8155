"""Turns the pairs wanted into sequences: tokens, then windows, then a layout."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from engine.settings import Layout
from engine.text.layout import ON_CPU, Grouping, Hypotheses, Sequences
from engine.text.premises import Premise
from engine.text.tokens import Tokenizer, Tokens
from engine.text.windows import Windows, fit_windows
from export.errors import UsageError
from export.folder import Manifest

MIN_ROOM = 8  # tokens that a hypothesis must leave for the text


@dataclass
class Premises:
    """Distinct premises. Each is tokenized when it is first scored, and only then."""

    items: Sequence[Premise]
    _tokens: dict[Tokenizer, dict[Premise, Tokens]] = field(default_factory=dict)
    embeddings: dict[object, dict[Premise, np.ndarray]] = field(default_factory=dict)  # by the model that made them

    def __len__(self) -> int:
        return len(self.items)

    def take(self, rows: np.ndarray) -> "Premises":
        return replace(self, items=[self.items[row] for row in rows.tolist()])

    def texts(self) -> "Premises":
        """Without their context and template, which would drown a short text in an embedding."""
        return replace(self, items=[Premise(premise.text) for premise in self.items])

    def tokens(self, tokenizer: Tokenizer) -> list[Tokens]:
        known = self._tokens.setdefault(tokenizer, {})
        if new := [premise for premise in self.items if premise not in known]:
            known.update(zip(new, tokenizer.encode(new), strict=True))
        return [known[premise] for premise in self.items]


class Arranger:
    """Turns the pairs wanted into sequences."""

    def __init__(self, manifest: Manifest, tokenizer: Tokenizer, layout: Layout, truncate: bool) -> None:
        if layout == "shared" and not manifest.shared_layout:
            raise UsageError(f"{manifest.source} runs only in the pair layout. Leave out --layout shared.")
        self.manifest, self.tokenizer, self.layout, self.truncate = manifest, tokenizer, layout, truncate
        self.prepare = lru_cache(maxsize=16)(self._prepare)

    def arrange(
        self, premises: Premises, hypotheses: tuple[str, ...], wanted: np.ndarray, grouping: Grouping = ON_CPU
    ) -> tuple[Sequences, Windows]:
        """Pairs are numbered in the order of `wanted.nonzero()`. A model that reads no pairs gets one a premise."""
        prepared = self.prepare(hypotheses)
        rows = np.flatnonzero(wanted.any(1))
        premise, hypothesis = (wanted[rows] if self.manifest.reads_pairs else np.ones((len(rows), 1))).nonzero()
        tokens = premises.take(rows).tokens(self.tokenizer)
        # Truncated pairs use every token, as the transformers pipeline does.
        exact_room = self.truncate and self.layout == "pair"
        fitted = fit_windows(
            tokens, premise, self._room(prepared)[hypothesis], truncate=self.truncate, exact_room=exact_room
        )
        return Sequences(fitted.tokens, prepared, fitted.window, hypothesis[fitted.pair], grouping), fitted

    def lengths(self, premises: Premises) -> np.ndarray:
        """How many tokens of each premise the model reads."""
        lengths = np.array([len(item.ids) for item in premises.tokens(self.tokenizer)])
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
        # A none label has no hypothesis and is never read. The first stands in, which changes no length or prefix.
        hypotheses = tuple(text or hypotheses[0] for text in hypotheses) if self.manifest.reads_pairs else ("",)
        tokens = [item.ids for item in self.tokenizer.encode([Premise(hypothesis) for hypothesis in hypotheses])]
        prepared = Hypotheses(tokens, self.tokenizer.frame, self.layout, self.manifest.prefix)
        if self._room(prepared).min() < MIN_ROOM:
            longest = prepared.lengths.argmax()
            raise UsageError(
                f"The hypothesis {hypotheses[longest][:60]!r}… is too long: its {prepared.lengths[longest]} tokens "
                f"leave no room for the text in the model's window of {self.manifest.max_tokens}. Shorten it."
            )
        return prepared
