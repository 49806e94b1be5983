"""What every part of the policy's model is built from."""

from fractions import Fraction
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from privsql.policy import scalars

Exact = Annotated[Fraction, BeforeValidator(scalars.fraction)]
Whole = Annotated[int, BeforeValidator(scalars.whole)]
Flag = Annotated[bool, BeforeValidator(scalars.flag)]
Text = Annotated[str, BeforeValidator(scalars.text)]
Texts = Annotated[tuple[str, ...], BeforeValidator(scalars.texts)]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
