"""Tokenizes premises and hypotheses apart; the layouts join them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from engine.io import blocks
from engine.text.premises import Premise
from export.errors import UsageError
from export.folder import Manifest, ModelFolder

# A tokenizer's results weigh about a hundred bytes a character until they become arrays.
CHARACTERS_A_CALL = 500_000


class Tokens(NamedTuple):
    ids: np.ndarray
    parts: np.ndarray | None = None  # each token's Part; None if all are text


@dataclass(frozen=True)
class Frame:
    """The special tokens of  head + premise + middle + hypothesis + tail."""

    head: np.ndarray
    middle: np.ndarray
    tail: np.ndarray
    hypothesis_type: int
    pad: int

    @property
    def size(self) -> int:
        return len(self.head) + len(self.middle) + len(self.tail)


class Tokenizer:
    def __init__(self, folder: ModelFolder) -> None:
        try:
            self._tokenizer = tokenizer = tokenizers.Tokenizer.from_file(str(folder.tokenizer))
        except Exception as error:  # tokenizers raises nothing narrower
            raise UsageError(f"{folder.tokenizer} is damaged ({error}). Fetch or export the model again.") from error
        tokenizer.no_truncation()
        tokenizer.no_padding()
        if folder.manifest.family == "deberta-v2" and tokenizer.normalizer:
            # transformers strips after normalizing, which matters when a text ends in a zero-width character.
            tokenizer.normalizer = normalizers.Sequence([tokenizer.normalizer, normalizers.Strip(left=False)])
        _disarm_special_tokens(tokenizer)

        self.frame = _frame(tokenizer, folder.manifest)
        # No text gives a special token, except the one for what the vocabulary lacks.
        self._special = {number for number, token in tokenizer.get_added_tokens_decoder().items() if token.special}

    def mostly_unknown(self, premises: Sequence[Premise]) -> np.ndarray:
        """For each premise, whether the vocabulary lacks over half of its text's characters.

        Characters are counted, because a whole run of unknown ones can become a single token.
        """
        unknown = np.zeros(len(premises), bool)
        texts = {row: premise.text for row, premise in enumerate(premises) if not premise.string.isascii()}
        for block in blocks(
            filter(lambda row: _is_mostly_foreign(texts[row]), texts), lambda row: 32 * len(texts[row])
        ):
            encodings = self._tokenizer.encode_batch([texts[row] for row in block], add_special_tokens=False)
            for row, encoding in zip(block, encodings, strict=True):
                if not self._special.isdisjoint(encoding.ids):
                    spans = (
                        span
                        for number, span in zip(encoding.ids, encoding.offsets, strict=True)
                        if number in self._special
                    )
                    lost = sum(_visible(texts[row][start:end]) for start, end in spans)
                    unknown[row] = 2 * lost > _visible(texts[row])
        return unknown

    def encode(self, premises: Sequence[Premise]) -> list[Tokens]:
        calls = np.cumsum([len(premise.string) for premise in premises]) // CHARACTERS_A_CALL
        edges = [0, *(np.flatnonzero(np.diff(calls)) + 1), len(premises)]
        return [tokens for start, end in pairwise(edges) for tokens in self._encode(premises[start:end])]

    def _encode(self, premises: Sequence[Premise]) -> list[Tokens]:
        needs_offsets = any(premise.parts for premise in premises)
        encode = self._tokenizer.encode_batch if needs_offsets else self._tokenizer.encode_batch_fast
        encodings = encode([premise.string for premise in premises], add_special_tokens=False)
        return [
            Tokens(np.array(encoding.ids, np.int32), _parts(premise, encoding.offsets) if premise.parts else None)
            for premise, encoding in zip(premises, encodings, strict=True)
        ]


def _is_mostly_foreign(text: str) -> bool:
    """Every vocabulary has ASCII, so other texts need no closer look."""
    return 2 * (len(text) - len(text.encode("ascii", "ignore"))) > _visible(text)


def _visible(text: str) -> int:
    return sum(map(len, text.split()))


def _frame(tokenizer: tokenizers.Tokenizer, manifest: Manifest) -> Frame:
    """Read off an example. A model that takes one text gets a pair with nothing in the middle or after."""
    example = tokenizer.encode("a", "b" if manifest.reads_pairs else None)
    ids, words = np.array(example.ids), np.flatnonzero([owner is not None for owner in example.sequence_ids])
    between = np.setdiff1d(np.arange(words[0], words[-1]), words)
    hypothesis_type = example.type_ids[words[-1]] if manifest.token_types else 0
    return Frame(ids[: words[0]], ids[between], ids[words[-1] + 1 :], hypothesis_type, manifest.pad_id)


def _parts(premise: Premise, offsets: list[tuple[int, int]]) -> np.ndarray:
    """A token belongs to the part that holds its last character."""
    ends, kinds = np.array(premise.parts).T
    return kinds[np.searchsorted(ends, [end for _, end in offsets])]


def _disarm_special_tokens(tokenizer: tokenizers.Tokenizer) -> None:
    """Make `[SEP]` and the like ordinary text."""
    tokenizer.encode_special_tokens = True
    # That is not enough where they are vocabulary pieces too: break them up after normalization.
    specials = [token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special]
    pattern = "|".join(f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in specials if len(name) > 1)
    if pattern and isinstance(tokenizer.model, tokenizers.models.Unigram):
        split = pre_tokenizers.Split(tokenizers.Regex(pattern), "merged_with_previous")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [step for step in (tokenizer.pre_tokenizer, split) if step is not None]
        )
