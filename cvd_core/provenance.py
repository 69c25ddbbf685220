"""The record, stored with each result, of what it was made from."""

import hashlib
import json
from functools import cache
from importlib import metadata
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError

from cvd_core import __version__
from cvd_core.errors import InputError

FORMAT_VERSION = 2
_PACKAGES = (
    "keras",
    "lifelines",
    "numpy",
    "openvino",
    "pandas",
    "pyarrow",
    "pyspark",
    "ray",
    "scikit-learn",
    "scipy",
    "tensorflow",
)


def fingerprint(value: object) -> str:
    """A digest of anything that JSON can hold, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@cache
def package_versions() -> dict[str, str]:
    installed = ((name, next(iter(metadata.distributions(name=name)), None)) for name in _PACKAGES)
    # The installed metadata of an editable cvd keeps the version that it had when installed.
    return {"cvd": __version__} | {name: found.version for name, found in installed if found}


def require_known_format(version: object, location: str) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{location} has format version {version}, and this release of cvd reads up to "
            f"version {FORMAT_VERSION}. Upgrade cvd to open it."
        )


class Provenance(BaseModel):
    kind: str
    format_version: int = FORMAT_VERSION
    settings: dict[str, Any] = {}
    upstream: dict[str, str] = {}
    """A fingerprint of each input."""
    synthetic: bool = False
    packages: dict[str, str] = Field(default_factory=package_versions)
    facts: dict[str, Any] = {}
    """Counts and notes from the run. They are not part of the fingerprint."""

    @property
    def release(self) -> str:
        """The version of cvd that made the result."""
        return self.packages.get("cvd", "unknown")

    @property
    def fingerprint(self) -> str:
        """Includes the release, so that an upgrade that mends a rule remakes what it decided."""
        return fingerprint([self.kind, self.release, self.settings, self.upstream, self.synthetic])

    @property
    def is_synthetic(self) -> bool:
        """Real people's scores count as synthetic too if their model learnt from made-up data."""
        return self.synthetic or bool(self.facts.get("synthetic"))

    def with_facts(self, **facts: Any) -> Self:
        return self.model_copy(update={"facts": self.facts | facts})

    @classmethod
    def from_json(cls, text: bytes, location: str) -> Self:
        try:
            fields = json.loads(text)
            require_known_format(fields["format_version"], location)
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError, ValidationError):
            raise InputError(f"{location} is damaged, or was not written by cvd.") from None
