"""How a mistake in a policy, or in its data, is put to the steward."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from privsql.errors import PolicyError

KeyPath = tuple[str | int, ...]
"""The keys and list positions that lead to one place in the policy file."""

Fault = tuple[KeyPath, str]


@dataclass(frozen=True)
class Origin:
    """The file that a policy came from, and the line of each of its keys."""

    path: Path = Path("policy")
    lines: Mapping[KeyPath, int] = field(default_factory=dict)

    def line(self, at: KeyPath) -> int:
        """The key's line or, where the file leaves it out, that of the nearest key above it."""
        while at and at not in self.lines:
            at = at[:-1]
        return self.lines.get(at, 1)

    def error(self, faults: Iterable[Fault]) -> PolicyError:
        """One error that lists every fault, each on a line, in the file's order."""
        ordered = sorted(dict.fromkeys(faults), key=lambda fault: self.line(fault[0]))
        return PolicyError("\n".join(self._describe(at, message) for at, message in ordered))

    def _describe(self, at: KeyPath, message: str) -> str:
        keys = ".".join(key for key in at if isinstance(key, str))
        return f"{self.path}:{self.line(at)}: " + (f"{keys}: {message}" if keys else message)


def suggest(name: str, known: Iterable[str], plural: str) -> str:
    """A sentence that offers the nearest known name or, failing that, lists them."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    if close := get_close_matches(name.lower(), by_lower, n=1):
        return f"Did you mean `{by_lower[close[0]]}`?"
    if not by_lower:
        return f"There are no {plural}."
    names = list(by_lower.values())
    return f"The {plural} are {', '.join(names[:20])}{' and more' if names[20:] else ''}."


def under(prefix: KeyPath, faults: Iterable[Fault]) -> Iterator[Fault]:
    return (((*prefix, *at), message) for at, message in faults)
