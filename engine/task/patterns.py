r"""Users' patterns and keywords. They run on the `regex` library, which can stop a search that takes too long.

`regex` reads `\w`, `[[:alpha:]]`, `a{e}` and more in a way of its own. So Python's parser reads each pattern, and it is
spelt again in terms on which the two agree.
"""

import re
import time
import unicodedata
from collections.abc import Iterable
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import regex

SECONDS = 1.0  # for one text, and as much again for each million characters
SETS = {"DIGIT": r"\p{Nd}", "SPACE": r"\s\x1c-\x1f", "WORD": r"\p{L}\p{N}_"}
ASCII_SETS = {"DIGIT": "0-9", "SPACE": r" \t-\r", "WORD": "0-9A-Za-z_"}
LETTERS_I = "iIİı"  # all one letter to Python, when it ignores case
# Scripts that set no spaces between words: Chinese and Japanese, Thai and its neighbours, Tibetan, and a few more.
UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{lb=SA}\p{Tibetan}\p{Yi}\p{Javanese}\p{Balinese}]"


def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """For `is_found`. Raises `re.error` as Python does."""
    re.compile(pattern)
    tree = _parser.parse(pattern)
    return regex.compile(f"(?V1-f){_spell(tree, tree.state.flags, leading='GROUPREF' not in repr(tree))}")


def compile_keywords(phrases: Iterable[str]) -> regex.Pattern[str]:
    """For folded text. A phrase must be whole, except at an end that meets a script without spaces."""
    letter = f"[[{SETS['WORD']}]--{UNSPACED}]"

    def whole(phrase: str) -> str:
        start = "" if regex.match(UNSPACED, phrase[0]) else f"(?<!{letter})"
        end = "" if regex.match(UNSPACED, phrase[-1]) else f"(?!{letter})"
        return start + f"[{SETS['SPACE']}]+".join(map(regex.escape, phrase.split())) + end

    return regex.compile("(?V1)" + "|".join(whole(folded(phrase).strip()) for phrase in phrases))


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())


def is_found(pattern: regex.Pattern[str], text: str) -> bool:
    """Raises TimeoutError."""
    started = time.thread_time()
    limit = timeout = SECONDS * (1 + len(text) / 1e6)
    while True:
        try:
            return bool(pattern.search(text, timeout=timeout))
        except TimeoutError:
            if time.thread_time() - started >= limit / 2:
                raise
            timeout *= 4  # the library's clock also counts the threads that run the model


def _spell(nodes: Any, flags: int, leading: bool = False) -> str:
    """`leading` nodes start the pattern. A search tries every start anyway, so `.*a` is found where `a` is."""
    spelt = ""
    for operator, value in nodes:
        spelt += _node(operator.name, value, flags, leading and not spelt)
    return spelt


def _node(name: str, value: Any, flags: int, leading: bool) -> str:
    match name:
        case "LITERAL" | "NOT_LITERAL" | "IN":
            items = [(op.name, item) for op, item in value] if name == "IN" else [("LITERAL", value)]
            return _set(items, flags, negated=name == "NOT_LITERAL" or items[0][0] == "NEGATE")
        case "ANY":
            return "(?s:.)" if flags & re.DOTALL else r"[^\n]"
        case "AT":
            return _anchor(value.name, flags)
        case "BRANCH":
            return f"(?:{'|'.join(_spell(branch, flags, leading) for branch in value[1])})"
        case "SUBPATTERN":
            group, added, removed, inner = value
            flags &= ~(removed | re.ASCII * bool(added & re.UNICODE))
            spelt = _spell(inner, flags | added, leading)
            return f"({spelt})" if group and not leading else spelt and f"(?:{spelt})"
        case "MAX_REPEAT" | "MIN_REPEAT" if leading:
            return f"(?:{_spell(value[2], flags)}){{{value[0]}}}" if value[0] else ""
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            least, most, inner = value
            manner = {"MIN_REPEAT": "?", "POSSESSIVE_REPEAT": "+"}.get(name, "")
            return f"(?:{_spell(inner, flags)}){{{least},{'' if most == _parser.MAXREPEAT else most}}}{manner}"
        case "ASSERT" | "ASSERT_NOT":
            return f"(?{'<' * (value[0] < 0)}{'=' if name == 'ASSERT' else '!'}{_spell(value[1], flags)})"
        case "ATOMIC_GROUP":
            return f"(?>{_spell(value, flags)})"
        case "GROUPREF":
            return rf"(?{'i' * bool(flags & re.IGNORECASE)}:\g<{value}>)"
        case "GROUPREF_EXISTS":
            return f"(?({value[0]}){_spell(value[1], flags)}|{_spell(value[2] or (), flags)})"
        case "FAILURE":
            return "(?!)"
    raise re.error(f"{name} is not supported")


def _set(items: list[tuple[str, Any]], flags: int, negated: bool) -> str:
    ranges = [(item, item) if name == "LITERAL" else item for name, item in items if name in ("LITERAL", "RANGE")]
    letters = "".join(rf"\U{low:08x}" + rf"-\U{high:08x}" * (high > low) for low, high in ranges)
    if flags & re.IGNORECASE and letters:
        has_i = any(low <= ord(letter) <= high for low, high in ranges for letter in LETTERS_I)
        letters += LETTERS_I * (has_i and not flags & re.ASCII)
    parts = [f"(?{'i' * bool(flags & re.IGNORECASE)}:[{letters}])"] * bool(letters)
    for category in (item.name for name, item in items if name == "CATEGORY"):
        members = (ASCII_SETS if flags & re.ASCII else SETS)[category.rpartition("_")[2]]
        parts.append(f"[{'^' * ('NOT' in category)}{members}]")
    if len(parts) == 1 and not negated:
        return parts[0]
    return f"(?{'!' if negated else '='}{'|'.join(parts)})(?s:.)"


def _anchor(name: str, flags: int) -> str:
    word, by_line = f"[{(ASCII_SETS if flags & re.ASCII else SETS)['WORD']}]", flags & re.MULTILINE
    edge = f"(?<={word})(?!{word})|(?<!{word})(?={word})"
    return {
        "AT_BEGINNING": r"(?<![^\n])" if by_line else r"\A",
        "AT_END": r"(?![^\n])" if by_line else r"(?=\n?\Z)",
        "AT_BEGINNING_STRING": r"\A",
        "AT_END_STRING": r"\Z",
        "AT_BOUNDARY": f"(?:{edge})",
        "AT_NON_BOUNDARY": f"(?!{edge})",
    }[name]
