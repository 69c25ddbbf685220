"""The precision of each backbone: chosen once, by trial, and then pinned in the output folder."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, TypeAdapter, ValidationError

from cvd_core import progress, storage
from cvd_core.errors import InputError
from cvd_core.settings.scoring import ScoringSettings
from cvd_ray.features.encoding import encode_photographs
from cvd_ray.scoring.inputs import risk_factor_matrix
from cvd_ray.scoring.models import Model, apply_heads

SAMPLE = 128
# Fewer have no 99th percentile, and could not vouch for the photographs of a later run.
FEWEST_TRIED = 100
MEAN_LIMIT = 0.005
TAIL_LIMIT = 0.02


class Pin(BaseModel):
    asked: tuple[str, str]
    """The settings `precision` and `runtime`; changing either chooses afresh."""
    precision: str
    runtime: str = "auto"
    photographs: int = 0
    mean_error: float | None = None
    tail_error: float | None = None
    """The 99th percentile of the difference between bfloat16 and float32 scores."""

    @property
    def had_too_few(self) -> bool:
        return 0 < self.photographs < FEWEST_TRIED

    def answers(self, asked: tuple[str, str]) -> bool:
        return self.asked == asked and not (self.had_too_few and self.precision == "bfloat16")


_PINS = TypeAdapter(dict[str, Pin])


def is_close(errors: np.ndarray) -> bool:
    return bool(
        len(errors) >= FEWEST_TRIED
        and errors.mean() <= MEAN_LIMIT
        and np.percentile(errors, 99) <= TAIL_LIMIT
    )


def read_pins(output: str) -> dict[str, Pin]:
    """The choices made in this output folder, by `Model.identity`."""
    location = storage.join(output, "precision.json")
    try:
        return _PINS.validate_json(storage.read_bytes(location))
    except FileNotFoundError:
        return {}
    except ValidationError:
        raise InputError(f"{location} is damaged. Delete it to choose afresh.") from None


def settle(
    models: Sequence[Model], rows: pa.Table, store: str, output: str, settings: ScoringSettings
) -> list[Model]:
    """The models, with the precision and runtime that this output folder has for them."""
    if settings.precision == "float32":
        return list(models)
    asked = (settings.precision, settings.runtime)
    pins = {model: pin for model, pin in read_pins(output).items() if pin.answers(asked)}
    if len(rows) >= FEWEST_TRIED:
        _offer_a_trial(models, pins)
    if new := [model for model in models if model.encoder and model.identity not in pins]:
        pins |= _choose(new, rows, store, settings)
        # A backbone that must run in float32 for one model would only run twice for the others.
        exact = {_backbone(m) for m in models if _precision(m, pins) == "float32"}
        for model in new:
            if _backbone(model) in exact and model.identity in pins:
                update = {"precision": "float32", "runtime": "auto"}
                pins[model.identity] = pins[model.identity].model_copy(update=update)
            progress.say(f"{model.name}: {_explain(pins.get(model.identity))}")
        content = _PINS.dump_json(read_pins(output) | pins, indent=2)
        storage.write_bytes(storage.join(output, "precision.json"), content)
    return [as_pinned(model, pins) for model in models]


def as_pinned(model: Model, pins: dict[str, Pin]) -> Model:
    pin = pins.get(model.identity)
    return _run_as(model, pin.precision, pin.runtime) if pin else model


def _offer_a_trial(models: Sequence[Model], pins: dict[str, Pin]) -> None:
    """Only where none was held: one that found too few to score would find too few again."""
    for model in models:
        if (pin := pins.get(model.identity)) and pin.had_too_few and pin.mean_error is None:
            progress.say(f"{model.name}: {_explain(pin)}. Delete precision.json to try it now.")


def _backbone(model: Model) -> str | None:
    return model.index.backbone_fingerprint


def _precision(model: Model, pins: dict[str, Pin]) -> str | None:
    return pin.precision if (pin := pins.get(model.identity)) else None


def _run_as(model: Model, precision: str, runtime: str) -> Model:
    encoder = model.encoder and replace(model.encoder, precision=precision, runtime=runtime)
    return replace(model, encoder=encoder)


def _choose(
    models: list[Model], rows: pa.Table, store: str, settings: ScoringSettings
) -> dict[str, Pin]:
    from cvd_ray.features import hardware

    asked = (settings.precision, settings.runtime)
    runtime = hardware.choose_runtime(settings.runtime)
    if settings.precision == "bfloat16":
        return {m.identity: Pin(asked=asked, precision="bfloat16", runtime=runtime) for m in models}
    if hardware.faster_precision(runtime) != "bfloat16":
        return {model.identity: Pin(asked=asked, precision="float32") for model in models}
    if 0 < len(rows) < FEWEST_TRIED:
        untried = Pin(asked=asked, precision="float32", photographs=len(rows))
        return {model.identity: untried for model in models}
    trial = _trial(models, _sample(models, rows), store, runtime, settings)
    return {
        identity: Pin(
            asked=asked,
            precision="bfloat16" if is_close(errors) else "float32",
            runtime=runtime if is_close(errors) else "auto",
            photographs=len(errors),
            mean_error=float(errors.mean()),
            tail_error=float(np.percentile(errors, 99)),
        )
        for identity, errors in trial.items()
        if len(errors)  # with nothing to try it on, the choice stays open
    }


def _sample(models: list[Model], rows: pa.Table) -> pa.Table:
    """Photographs that the models can score, drawn without regard to the order of the rows."""
    needed = sorted({name for model in models for name in model.risk_factors})
    lacking = np.isnan(risk_factor_matrix(rows, needed)).sum(axis=1)
    draw = [zlib.crc32(image.encode()) for image in rows["image_id"].to_pylist()]
    return rows.take(np.lexsort((draw, lacking))[:SAMPLE])


def _trial(
    models: list[Model], sample: pa.Table, store: str, runtime: str, settings: ScoringSettings
) -> dict[str, np.ndarray]:
    """Each model's absolute differences between the precisions. Both go into the store."""
    rivals = [[_run_as(m, p, runtime) for m in models] for p in ("float32", "bfloat16")]
    encoders = [model.encoder for rival in rivals for model in rival if model.encoder]
    encoded = encode_photographs(
        sample, encoders, store, settings, description="Trying bfloat16", is_sample=True
    )
    exact, fast = (apply_heads(rival, sample, encoded) for rival in rivals)
    errors = {m.identity: np.abs(exact[m.name].score - fast[m.name].score) for m in models}
    return {identity: values[~np.isnan(values)] for identity, values in errors.items()}


def _explain(pin: Pin | None) -> str:
    if pin is None:
        return "float32, as no photograph could be tried in bfloat16"
    if pin.had_too_few:
        return f"float32, as {pin.photographs} photographs were too few to try bfloat16 on"
    if pin.mean_error is None:
        return pin.precision
    return (
        f"{pin.precision} (on {pin.photographs} photographs bfloat16 moved its score by "
        f"{pin.mean_error:.4f} on average and {pin.tail_error:.4f} at the 99th percentile)"
    )
