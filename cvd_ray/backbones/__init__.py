"""The networks that turn a cropped photograph into features.

Each family is a file in `families`. Only `build` and `build_start` load an engine.
"""

import hashlib
from typing import Any

from cvd_core import storage
from cvd_core.discovery import subclasses_in
from cvd_core.errors import InputError, suggestion
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.provenance import fingerprint
from cvd_core.settings.backbones import BackboneSettings
from cvd_ray.backbones import families
from cvd_ray.backbones.interface import Backbone
from cvd_ray.backbones.weight_files import open_weights

_FAMILIES: list[type[Backbone]] = subclasses_in(families.__name__, Backbone)


def family_of(name: str) -> type[Backbone]:
    """The family that a spec's `name`, or the `backbone` key, stands for."""
    for family in _FAMILIES:
        if family.answers_to(name):
            return family
    known = [each for family in _FAMILIES for each in family.names]
    raise InputError(
        f"This release of cvd has no backbone called {name}. {suggestion(name, known)}"
    )


def check_keys(settings: BackboneSettings) -> None:
    """Refuse an unknown backbone, or keys that do not suit it, without opening its weights."""
    family_of(settings.backbone).check_keys(settings)


def describe(settings: BackboneSettings) -> BackboneSpec:
    """The backbone that the settings ask for, once the names and shapes of its weights fit.

    Nothing is downloaded unless `init` starts with hf:.
    """
    check_keys(settings)
    family = family_of(settings.backbone)
    spec = family.describe(settings)
    if (settings.unfrozen_blocks or 0) > family.block_count(spec):
        raise InputError(
            f"training.unfrozen_blocks: {family.title(spec)} has only "
            f"{family.block_count(spec)} blocks."
        )
    return spec


def check(settings: BackboneSettings) -> str:
    """A sentence on the backbone for `cvd check`. Raises InputError if it cannot be built."""
    spec = describe(settings)
    return (
        f"{title(spec)} turns crops of {spec.image_size} pixels, scaled by mean {spec.pixel_mean} "
        f"and SD {spec.pixel_sd}, into {feature_count(spec):,} features."
    )


def title(spec: BackboneSpec) -> str:
    """What a paper would call this backbone."""
    return family_of(spec.name).title(spec)


def feature_count(spec: BackboneSpec) -> int:
    return family_of(spec.name).feature_count(spec)


def has_keras_model(spec: BackboneSpec) -> bool:
    return family_of(spec.name).has_keras_model


def fine_tuning_defaults(settings: BackboneSettings) -> dict[str, Any]:
    """The keys of [training] whose defaults differ when this backbone is fine-tuned."""
    return family_of(settings.backbone).fine_tuning_defaults(settings)


def start_fingerprint(settings: BackboneSettings) -> str:
    """A digest of all that decides the first backbone, but for a seed and any pretraining.

    A file counts by its content, wherever it lies.
    """
    if not settings.init_file:
        keys = set(BackboneSettings.model_fields) - {"unfrozen_blocks"}
        return fingerprint(settings.model_dump(include=keys))
    spec = describe(settings)
    with storage.local_copy(settings.init_file) as path, path.open("rb") as file:
        return fingerprint([spec.model_dump(), hashlib.file_digest(file, "sha256").hexdigest()])


def start_metadata(settings: BackboneSettings) -> dict[str, str]:
    """What the header of the first weights says. cvd's own tell what they were trained on."""
    if not (settings.is_pretrained and settings.can_fine_tune):
        return {}
    with open_weights(settings) as file:
        return file.metadata


def build(spec: BackboneSpec, seed: int = 0) -> Backbone:
    """A backbone whose weights are drawn from `seed`, or wait for `assign`."""
    return family_of(spec.name)(spec, seed)


def build_start(settings: BackboneSettings, seed: int = 0) -> Backbone:
    """The backbone with the weights that `init` names: random ones, unless they are pretrained."""
    backbone = build(describe(settings), seed)
    if settings.is_pretrained:
        backbone.load_pretrained(settings)
    return backbone
