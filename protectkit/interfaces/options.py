"""One frozen class of options a method: it gives `--set`, help, validation and the cache key."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from protectkit.interfaces.errors import InputError, require_known


def _read_fraction(value: object) -> object:
    try:
        return float(Fraction(value.replace(" ", ""))) if isinstance(value, str) else value
    except (ValueError, ZeroDivisionError, OverflowError):
        raise ValueError("write a number such as 0.1 or a fraction such as 16/255") from None


Share = Annotated[float, BeforeValidator(_read_fraction), Field(gt=0, le=1)]
"""A number in (0, 1], which may be typed as a fraction such as 16/255."""


def several(value: Any) -> list[Any]:
    """A list, one value, or text with commas."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]


Counts = Annotated[tuple[PositiveInt, ...], BeforeValidator(several)]
"""Positive whole numbers, which may be typed as 5,9,13."""


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def parse(cls, owner: str, values: Mapping[str, Any]) -> Self:
        """Validate what a user typed; `owner` is the name before the dot in `--set owner.option=value`."""
        fields = {f"{owner}.{field}": field for field in cls.model_fields}
        named = {
            fields[require_known("option", f"{owner}.{name.replace('-', '_')}", fields)]: value
            for name, value in values.items()
        }
        try:
            return cls(**named)
        except ValidationError as error:
            problems = (
                f"{'.'.join([owner, *map(str, problem['loc'][:1])])}={problem['input']}: "
                + problem["msg"].removeprefix("Value error, ")
                for problem in error.errors()
            )
            raise InputError("; ".join(problems)) from None
