"""What an analyst may SET for a connection."""

from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Literal

from privsql.errors import ProgrammingError
from privsql.policy import Analyst
from privsql.policy.model import MIN_EPSILON
from privsql.release import MECHANISMS, Mechanism

MAX_EPSILON = 10**12

_SWITCH = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


@dataclass(frozen=True)
class Settings:
    epsilon: Fraction
    delta: Fraction
    mechanism: Mechanism = "auto"
    reuse: bool = True
    guarantee: Literal["auto", "person"] = "auto"
    """With `person`, even a head count by period goes on the ordinary budget."""
    epsilon_is_chosen: bool = True
    """By the analyst or in the policy. If not, it was worked out from the ordinary budget."""

    @classmethod
    def default(cls, analyst: Analyst) -> "Settings":
        epsilon = min(analyst.query_epsilon, Fraction(MAX_EPSILON))
        return cls(epsilon, analyst.query_delta, epsilon_is_chosen=bool(analyst.epsilon))

    def shown(self) -> dict[str, str]:
        return {
            "epsilon": f"{float(self.epsilon):.12g}",
            "delta": f"{float(self.delta):.12g}",
            "mechanism": self.mechanism,
            "reuse": "on" if self.reuse else "off",
            "guarantee": self.guarantee,
        }

    def changed(self, name: str, text: str | None, default: "Settings") -> "Settings":
        """With `name` set from its text, or back to the default where that is None."""
        if name == "all" and text is None:
            return default
        if name not in self.shown():
            raise ProgrammingError(
                f"There is no setting named {name[:40]}. There are: {', '.join(self.shown())}."
            )
        if name == "epsilon" and text is None:
            return replace(self, epsilon=default.epsilon, epsilon_is_chosen=default.epsilon_is_chosen)
        if text is None:
            return replace(self, **{name: getattr(default, name)})
        word, number = text.lower(), _number(text)
        if name == "epsilon" and number is not None and MIN_EPSILON <= number <= MAX_EPSILON:
            return replace(self, epsilon=number, epsilon_is_chosen=True)
        if name == "delta" and number is not None and 0 <= number < 1:
            return replace(self, delta=number)
        if name == "mechanism" and word in MECHANISMS:
            return replace(self, mechanism=word)
        if name == "reuse" and word in _SWITCH:
            return replace(self, reuse=_SWITCH[word])
        if name == "guarantee" and word in ("auto", "person"):
            return replace(self, guarantee="auto" if word == "auto" else "person")
        expected = {
            "epsilon": f"a number from {float(MIN_EPSILON)} to {MAX_EPSILON:.0e}",
            "delta": "a number from 0 to under 1, such as 1e-9",
            "mechanism": f"one of {', '.join(MECHANISMS)}",
            "reuse": "on or off",
            "guarantee": "auto or person",
        }
        raise ProgrammingError(f"{name} must be {expected[name]}, not {text[:40]}.")


def _number(text: str) -> Fraction | None:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    # A vast exponent would take long to write out as a fraction.
    return (
        Fraction(number) if number.is_finite() and abs(number.adjusted()) < 100 and len(text) < 100 else None
    )
