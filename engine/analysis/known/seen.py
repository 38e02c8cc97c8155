"""Hashes of the texts that fitted a model or a task, so that `evaluate` can leave them out."""

import base64
import hashlib
import unicodedata
from collections.abc import Iterable

from engine.text import Premise
from export.errors import UsageError

BYTES = 6


def text_hash(premise: Premise) -> bytes:
    """Of the text alone, so that it outlasts a change of template, and of file format."""
    text = " ".join(unicodedata.normalize("NFC", premise.text).split())
    return hashlib.sha256(text.encode()).digest()[:BYTES]


def pack_hashes(premises: Iterable[Premise], *earlier: str | None) -> str:
    return base64.b64encode(b"".join(sorted({*map(text_hash, premises), *unpack_hashes(*earlier)}))).decode()


def unpack_hashes(*records: str | None) -> set[bytes]:
    try:
        decoded = [base64.b64decode(record or "") for record in records]
    except ValueError as error:
        raise UsageError("The task's tuned_on is damaged. Tune the task again, or remove that key.") from error
    return {record[start : start + BYTES] for record in decoded for start in range(0, len(record), BYTES)}
