"""The objects in a file of JSON Lines, or in one JSON array. Neither is held in memory whole."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from engine.io.source import File
from export.errors import UsageError

MAX_LINE_CHARACTERS = 500_000_000  # an Arrow string holds 2 GB
PIECE_CHARACTERS = 1 << 20
# One half of a surrogate pair without the other, as is left when a text is cut in the middle of an emoji.
HALF_EMOJI = re.compile(r"\\ud[89ab]..(?!\\ud[c-f])|\\ud[c-f](?<!\\ud[89ab]..\\ud.)", re.IGNORECASE)
ARRAY_START = re.compile(r"\s*\[\s*(?=[{\]])")
ITEM_END = re.compile(r"\s*(?:,\s*(?=\S)|(?=\]))")


class JsonObject(NamedTuple):
    line: int
    characters: int
    fields: dict[str, Any]


def json_objects(file: File) -> Iterator[JsonObject]:
    with file.characters() as stream:
        text = stream.read(PIECE_CHARACTERS)
        if start := ARRAY_START.match(text):
            yield from _array_items(file, stream, text, start.end())
            return
    with file.text() as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                _require_size(file, number, line)
                try:
                    value = json.loads(line)
                except (ValueError, RecursionError) as error:
                    raise _invalid(file, number, getattr(error, "msg", error)) from error
                yield _checked(file, number, line, value)


def _array_items(file: File, stream: TextIO, text: str, at: int) -> Iterator[JsonObject]:
    decoder, line = json.JSONDecoder(), 1 + text.count("\n", 0, at)
    while text[at] != "]":
        try:
            value, end = decoder.raw_decode(text, at)
            if not (after := ITEM_END.match(text, end)):
                raise json.JSONDecodeError(
                    "Expecting a comma or the closing ]", text, len(text) - len(text[end:].lstrip(" \t\n,"))
                )
        except json.JSONDecodeError as error:
            may_be_cut = error.pos > len(text) - 10 or error.msg.startswith("Unterminated")
            if not (more := stream.read(max(PIECE_CHARACTERS, len(text) - at)) if may_be_cut else ""):
                raise _invalid(file, line + text.count("\n", at, error.pos), error.msg) from error
            text, at = text[at:] + more, 0
            _require_size(file, line, text)
            continue
        except (ValueError, RecursionError) as error:
            raise _invalid(file, line, error) from error
        yield _checked(file, line, text[at:end], value)
        line, at = line + text.count("\n", at, after.end()), after.end()
    if (text[at + 1 :] + stream.read(PIECE_CHARACTERS)).strip():
        raise _invalid(file, line, "more follows the array")


def _checked(file: File, line: int, text: str, value: Any) -> JsonObject:
    if not isinstance(value, dict):
        raise _invalid(file, line, "it is not an object")
    if "\\u" in text and HALF_EMOJI.search(text):
        mended = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        value = json.loads(mended)
    return JsonObject(line, len(text), value)


def _require_size(file: File, line: int, text: str) -> None:
    if len(text) > MAX_LINE_CHARACTERS:
        raise UsageError(f"{file.name}, line {line} is over the limit of {MAX_LINE_CHARACTERS:,} characters. Split it.")


def _invalid(file: File, line: int, problem: object) -> UsageError:
    return UsageError(
        f"{file.name}, line {line}: {problem}. "
        f'Expected one object a line, such as {{"text": "…"}}, or an array of them.'
    )
