"""A rule: conditions that decide a label ahead of its hypothesis."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

from export.errors import UsageError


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
            re.compile(self.matches or "")
        except re.error as error:
            raise UsageError(f"The pattern of the rule {self.name!r} is not a regular expression: {error}.") from error

    def fits(self, text: str) -> bool:
        """Whether `text` meets the conditions that need no model."""
        return bool(re.search(self.matches or "", text) and (not self.contains or self._words.search(_folded(text))))

    @cached_property
    def _words(self) -> re.Pattern[str]:
        phrases = (r"\s+".join(map(re.escape, _folded(phrase).split())) for phrase in self.contains)
        return re.compile(rf"(?<!\w)(?:{'|'.join(phrases)})(?!\w)")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())
