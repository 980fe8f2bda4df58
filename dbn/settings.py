"""The base class of every group of settings."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _refuse_boolean(value: Any) -> Any:
    # YAML reads `yes` and `on` as True, which would otherwise pass for the number 1.
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


_NUMBER = BeforeValidator(_refuse_boolean)

Auto = Literal["auto"]
Count = Annotated[int, Field(ge=1), _NUMBER]
Whole = Annotated[int, Field(ge=0), _NUMBER]
Positive = Annotated[float, Field(gt=0), _NUMBER]
NonNegative = Annotated[float, Field(ge=0), _NUMBER]
Fraction = Annotated[float, Field(ge=0, lt=1), _NUMBER]
Share = Annotated[float, Field(gt=0, le=1), _NUMBER]


class Settings(BaseModel):
    """Typed, frozen settings. A field's docstring is its entry in the YAML reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
