"""Turns rows into premises."""

import hashlib
import re
from enum import IntEnum
from itertools import accumulate
from string import Formatter
from typing import NamedTuple

import pyarrow as pa

from engine.io import find_column, find_text_column, outer_column, strings
from export.errors import UsageError

MAX_CHARACTERS = 2_000_000
_VISIBLE = re.compile(r"[^\s\u200b-\u200d\ufeff]")


class Part(IntEnum):
    TEMPLATE = 0
    TEXT = 1
    CONTEXT = 2


class Premise(NamedTuple):
    string: str
    parts: tuple[tuple[int, int], ...] = ()  # where each Part ends, and which it is; none if all is text

    @property
    def text(self) -> str:
        """Without the template and the context."""
        return "\n".join(self.pieces(Part.TEXT)) if self.parts else self.string

    def pieces(self, kind: Part) -> list[str]:
        starts = [0, *(end for end, _ in self.parts)]
        return [self.string[start:end] for start, (end, part) in zip(starts, self.parts, strict=False) if part == kind]

    def key(self, salt: bytes = b"") -> bytes:
        """A hash that stands for the premise in anything stored."""
        return hashlib.sha256(salt + f"{self.parts}{self.string}".encode()).digest()[:16]


class Renderer:
    """Checks the template against the input's columns once, then renders batches."""

    def __init__(self, schema: pa.Schema, template: str | None, text_column: str | None) -> None:
        self._parts: list[tuple[Part, str]] = []  # a literal, or a column's name
        pieces = _pieces(template)
        slots = [slot for _, slot in pieces if slot is not None]
        if not slots:
            raise UsageError(f"The premise {template!r} names no column. Put {{text}} where the text goes.")
        text = find_text_column(schema, text_column) if "text" in slots or text_column else None
        columns = {slot: text if text and slot == "text" else find_column(schema, slot) for slot in slots}
        if text and text not in columns.values():
            raise UsageError(f"The premise {template!r} does not use the text column {text!r}. Add {{text}} to it.")
        for literal, slot in pieces:
            if literal:
                self._parts.append((Part.TEMPLATE, literal))
            if slot is not None:
                self._parts.append((Part.TEXT if text in (None, columns[slot]) else Part.CONTEXT, columns[slot]))
        self.columns = list(dict.fromkeys(outer_column(schema, name) for name in columns.values()))
        self.fields = list(dict.fromkeys(columns.values()))  # the same, or the fields inside them
        self.text_columns = [name for part, name in self._parts if part is Part.TEXT]

    def render(self, batch: pa.RecordBatch | pa.Table) -> list[Premise | str]:
        """Each row's premise or, where there is nothing to score, the row's status."""
        values = [[name] * len(batch) if part is Part.TEMPLATE else strings(batch, name) for part, name in self._parts]
        if len(values) == 1:
            return [_unscored(text, text) or Premise(text) for text in values[0]]
        kinds = [part.value for part, _ in self._parts]
        texts = [index for index, part in enumerate(kinds) if part == Part.TEXT]
        rendered: list[Premise | str] = []
        for row in zip(*values, strict=True):
            string, parts = "".join(row), tuple(zip(accumulate(map(len, row)), kinds, strict=True))
            rendered.append(_unscored("".join(row[index] for index in texts), string) or Premise(string, parts))
        return rendered


def expected_column(template: str | None, text_column: str | None) -> str:
    """A column that the input must have, by which a table's header is recognised."""
    slots = [slot for _, slot in _pieces(template) if slot]
    return text_column or ("text" if "text" in slots or not slots else slots[0])


def has_context(template: str | None) -> bool:
    return {"text"} < {slot for _, slot in _pieces(template) if slot}


def _pieces(template: str | None) -> list[tuple[str, str | None]]:
    """Each literal, and the slot after it."""
    try:
        return [piece[:2] for piece in Formatter().parse(template or "{text}")]
    except ValueError as error:
        raise UsageError(f"The premise {template!r} is not valid: {error}. Write a literal brace twice.") from error


def _unscored(text: str, premise: str) -> str | None:
    if len(premise) > MAX_CHARACTERS:
        return "too_long"
    return None if _VISIBLE.search(text) else "empty"
