"""A rule: conditions that decide a label ahead of its hypothesis."""

import re
from dataclasses import dataclass
from functools import lru_cache

from engine.task.patterns import compile_keywords, compile_pattern, folded, is_found
from export.errors import UsageError

_pattern, _keywords = lru_cache(maxsize=4096)(compile_pattern), lru_cache(maxsize=4096)(compile_keywords)


class SlowPatternError(UsageError):
    def __init__(self, rule: str, text: str) -> None:
        super().__init__(rule, text)
        self.rule, self.text = rule, text

    def __str__(self) -> str:
        return (
            f"The pattern of the rule {self.rule!r} takes too long on the text {self.text[:60]!r}. "
            "Simplify it: a repeat inside a repeat, as in (\\w+\\s?)+, is the usual cause."
        )


@dataclass(frozen=True)
class Rule:
    """Decides its label for a row that meets all its conditions."""

    name: str
    then: bool
    matches: str | None = None
    contains: tuple[str, ...] = ()
    entails: tuple[str, ...] = ()
    not_entails: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        texts = [*self.contains, *self.entails, *self.not_entails]
        if not (self.matches or texts):
            raise UsageError(f"The rule {self.name!r} needs a condition: matches, contains, entails or not_entails.")
        if not all(text.strip() for text in (self.name, *texts)):
            raise UsageError(f"The rule {self.name!r} has a blank name, word or hypothesis.")
        try:
            _pattern(self.matches or "")
        except re.error as error:
            raise UsageError(f"The pattern of the rule {self.name!r} is not a regular expression: {error}.") from error

    def fits(self, text: str) -> bool:
        """Whether `text` meets the conditions that need no model."""
        try:
            has_word = not self.contains or is_found(_keywords(tuple(self.contains)), folded(text))
            return has_word and (not self.matches or is_found(_pattern(self.matches), text))
        except TimeoutError as error:
            raise SlowPatternError(self.name, text) from error
