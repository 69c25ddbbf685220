"""What all sections of the study file share."""

from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from cvd_core import storage
from cvd_core.errors import suggestion


def _resolve(path: str, info: ValidationInfo) -> str:
    if "://" in path and not storage.is_s3(path):
        raise ValueError("must be a local path or an s3:// address")
    return storage.resolve(path, (info.context or {}).get("folder"))


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def without_repeats(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


Location = Annotated[str, Field(min_length=1), AfterValidator(_resolve)]
"""A path relative to the study file, or s3://. Absolute once loaded."""

Locations = Annotated[list[Location], BeforeValidator(as_list)]
"""One location or a list of them."""


def _advice(key: str, known: list[str], homes: dict[str, list[str]]) -> str:
    if key not in homes:
        return suggestion(key, known)
    home = " or ".join(homes[key])
    if get_close_matches(key, known, n=1, cutoff=0.8):
        return f"{suggestion(key, known)} Otherwise it belongs {home}."
    return f"It belongs {home}."


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or key for key, field in cls.model_fields.items()]
        unknown = [key for key in given if key not in known]
        if unknown:
            homes = (info.context or {}).get("homes", {})
            raise ValueError(
                " ".join(f"Unknown key '{k}'. {_advice(k, known, homes)}" for k in unknown)
            )
        return given
