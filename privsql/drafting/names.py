"""What the names of tables and columns suggest."""

import re
from collections.abc import Iterable

_PEOPLE = frozenset(
    """person people individual customer cust client user member patient subject participant respondent employee
    emp staff student pupil teacher doctor physician driver rider passenger guest visitor donor voter citizen
    resident applicant candidate buyer seller subscriber player author owner borrower tenant child""".split()  # noqa: SIM905
)
_ID_WORDS = ("id", "key", "no", "nr", "num", "number", "code", "uuid", "guid", "pk")
_IDENTIFIERS = {
    "a name": r"^name$|(^|_)(first|last|given|family|middle|maiden|full|sur|fore|nick|user|display|f|l|contact)"
    rf"_?name$|(^|_)({'|'.join(sorted(_PEOPLE))})_?name$|^(nom|prénom|nombre|apellido|vorname|nachname)$",
    "contact details": r"(^|_)(e_?mail|(tele)?phone|mobile|tel|fax|address|addr|street)($|_(addr|no|num|line)|_?\d)",
    "an official number": r"(^|_)(ssn|nino|mrn|iban|passport|social_security|national_id|tax_id|nhs_number"
    r"|licen[cs]e_(no|number|plate)|(card|account)_(no|number)|credit_card)($|_)",
    "a date of birth": r"(^|_)(dob|birth_?(date|day)|date_of_birth)$",
    "a device or a place": r"(^|_)(ip|imei|device_id|cookie|lat|lon|lng|latitude|longitude)$",
    "a secret": r"(^|_)(password|passwd|token|secret)($|_)",
    "free text": r"(^|_)(comments?|notes?|remarks?|free_?text)$",
}


def snake(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))).lower()


def stems(columns: Iterable[str]) -> dict[str, str]:
    """Each column's name in snake case, less a short prefix that all share, such as the o_ of o_custkey."""
    found = {name: snake(name) for name in columns}
    prefixes = {stem.partition("_")[0] if "_" in stem else "" for stem in found.values()}
    if len(found) > 1 and len(prefixes) == 1 and 0 < len(prefix := prefixes.pop()) <= 3:
        return {name: stem.removeprefix(f"{prefix}_") for name, stem in found.items()}
    return found


def singular(table: str) -> str:
    return re.sub(r"(?<=ss)es$|(?<!s)s$", "", re.sub(r"ies$", "y", snake(table)))


def id_of(stem: str, tables: Iterable[str] = ()) -> str | None:
    """What the column is an id of: customer for customer_id, and "" for id. None if it is no id."""
    *start, last = stem.split("_")
    if last in _ID_WORDS:
        return "_".join(start)
    if stem.endswith("key"):
        return stem.removesuffix("key")
    # Not every word that ends so is an id: paid, valid.
    known = _PEOPLE | {singular(table) for table in tables}
    return stem[:-2] if stem.endswith("id") and stem[:-2] in known else None


def is_person(word: str) -> bool:
    return singular(word).rpartition("_")[2] in _PEOPLE


def identifier(stem: str) -> str | None:
    """The kind of direct identifier that a column of this name is likely to hold."""
    return next((kind for kind, pattern in _IDENTIFIERS.items() if re.search(pattern, stem)), None)
