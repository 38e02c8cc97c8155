"""Hashes of the texts that fitted a model or a task, so that `evaluate` can leave them out."""

import base64
import hashlib
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from engine.text import Premise
from export.errors import UsageError

BYTES = 6


def text_hash(premise: Premise) -> bytes:
    """Of the text alone, so that it outlasts a change of template, and of file format."""
    return hashlib.sha256(normalized(premise.text).encode()).digest()[:BYTES]


def normalized(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def pack_hashes(premises: Iterable[Premise], *earlier: str | None) -> str:
    return base64.b64encode(b"".join(sorted({*map(text_hash, premises), *unpack_hashes(*earlier)}))).decode()


def unpack_hashes(*records: str | None) -> set[bytes]:
    try:
        decoded = [base64.b64decode(record or "") for record in records]
    except ValueError as error:
        raise UsageError("The task's tuned_on is damaged. Tune the task again, or remove that key.") from error
    return {record[start : start + BYTES] for record in decoded for start in range(0, len(record), BYTES)}


def are_seen(premises: Sequence[Premise], *records: str | None) -> np.ndarray:
    """For each premise, whether the records have its text."""
    if not (hashes := unpack_hashes(*records)):
        return np.zeros(len(premises), bool)
    # Our own CSV puts ' before a text that a spreadsheet would run.
    return np.array(
        [
            text_hash(item) in hashes or (item.text[:1] == "'" and text_hash(Premise(item.text[1:])) in hashes)
            for item in premises
        ],
        bool,
    )
