"""How options are declared. A field is both a keyword in Python and a flag on the command line."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin

from export.errors import UsageError


def option(default: Any, help: str, metavar: str | None = None, flag: str = "") -> Any:
    """`flag` spells it on the command line, where that differs from its name."""
    return field(default=default, metadata={"help": help, "metavar": metavar, "flag": flag})


def group(kind: "type[Options]", *without: str) -> Any:
    """Other options as one field. Those named in `without` do not apply, and keep their defaults."""
    return field(default_factory=kind, metadata={"without": without})


def refuse_unknown(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            nearest = get_close_matches(name, known, n=1, cutoff=0)[0]
            raise UsageError(f"There is no option {name!r}; did you mean {nearest!r}?")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Gives Python callers the checks and conversions that the command line makes."""

    def __post_init__(self) -> None:
        for item in fields(self):
            value, kinds = getattr(self, item.name), (item.type, *get_args(item.type))
            choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
            if choices and value != item.default and value not in choices:
                raise UsageError(f"{item.name} is {value!r}; it must be one of {', '.join(choices)}.")
            if value is not None and Path in kinds:
                object.__setattr__(self, item.name, Path(value).expanduser())
            elif isinstance(value, Path):
                object.__setattr__(self, item.name, str(value))
            elif isinstance(value, list | tuple | dict) and str in kinds:
                items = [f"{key}={entry}" for key, entry in value.items()] if isinstance(value, dict) else value
                object.__setattr__(self, item.name, ",".join(map(str, items)))
        self.check()

    def check(self) -> None:
        """Refuses values that make no sense."""

    def at_least(self, least: int, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and not value >= least:
                raise UsageError(f"--{name.replace('_', '-')} is {value}; it must be {least} or more.")

    @classmethod
    def flags(cls) -> dict[str, tuple[tuple[str, ...], Field[Any]]]:
        """Each option that applies, those of the groups included: its path of attributes, and its field."""
        found: dict[str, tuple[tuple[str, ...], Field[Any]]] = {}
        for item in fields(cls):
            inner = item.type.flags() if "without" in item.metadata else {item.name: ((), item)}  # type: ignore[union-attr]
            left_out = item.metadata.get("without", ())
            found |= {name: ((item.name, *path), leaf) for name, (path, leaf) in inner.items() if name not in left_out}
        return found

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> Self:
        """From flat keywords, as a caller gives them."""
        flags, values = cls.flags(), dict[str, Any]()
        refuse_unknown(keywords, flags)
        for name, value in keywords.items():
            outer, *inner = flags[name][0]
            values[outer] = values.get(outer, {}) | {name: value} if inner else value
        for item in fields(cls):
            if "without" in item.metadata:
                values[item.name] = item.type.parse(values.get(item.name, {}))  # type: ignore[union-attr]
        return cls(**values)

    def keywords(self) -> dict[str, Any]:
        """The reverse of `parse`."""
        return {name: reduce(getattr, path, self) for name, (path, _) in self.flags().items()}
