"""Model folders with random weights, for tests of whatever comes after training."""

import numpy as np

from cvd_core.covariates import SEXES, Covariate
from cvd_core.models import PHOTOGRAPH, RISK_FACTORS
from cvd_core.outputs import model_folder
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.outputs.model_index import HeadShape, ModelIndex, Recipe
from cvd_core.targets import target_of
from cvd_ray.networks import stored
from cvd_ray.networks.head import Head
from cvd_ray.photographs.version import PREPROCESSING_VERSION

TINY = BackboneSpec(name="densenet-tiny", image_size=64)
TYPICAL = {"age": (58, 10), "sbp_mmhg": (137, 17), "cholesterol_mmol_l": (5.6, 0.8)}
CONSTANTS = {
    "prevalent": {"control_fraction": 0.3},
    "incident": {"intervals": 3},
    "numeric": {"mean": 58, "scale": 10, "gap_trend": (5.8, -0.1)},
}


def made_up_index(name, inputs=RISK_FACTORS, target="prevalent", method="network", **fields):
    """An index, with no engine. An input may be a `Covariate`, and `fields` override any field."""
    covariates = [
        Covariate(name=one, categories=SEXES if one == "sex" else ())
        if isinstance(one, str)
        else one
        for one in inputs
        if one != PHOTOGRAPH
    ]
    asked = target_of(target)
    defaults = {
        "fingerprint": name,
        "method": method,
        "target": asked.model_copy(update=CONSTANTS[asked.kind]),
        "outcome": "cvd" if asked.depends_on_outcome else None,
        "covariates": covariates,
        "head": HeadShape.of(method, has_covariates=bool(covariates)),
    }
    if method == "network":
        defaults["recipe"] = Recipe(optimizer="adam", learning_rate=1e-3, batch_size=32, epochs=5)
    if PHOTOGRAPH in inputs:
        defaults |= {"backbone": TINY, "init": "random"}
        defaults["preprocessing_version"] = PREPROCESSING_VERSION
    return ModelIndex(name=name, **defaults | fields)


def made_up_model(folder, index, backbone=None, *, backbone_files=None, features=None):
    """Publish `index` with a random head, and return it as published.

    Only a `backbone` needs TensorFlow. `backbone_files`, from `stored.backbone_files`, spares its
    export. With a sample of `features`, the head is scaled so that photographs' scores differ.
    """
    files = dict(backbone_files or {})
    if backbone:
        own = {"backbone": backbone.spec, "backbone_fingerprint": backbone.fingerprint()}
        index, files = index.model_copy(update=own), files or stored.backbone_files(backbone)
    weights = Head.of(index).initial_weights(index.seed)
    if index.covariates:
        typical = [TYPICAL.get(c.name, (0.5, 1)) for c in index.covariates for _ in range(c.width)]
        weights["head/risk_factors/mean"], weights["head/risk_factors/scale"] = np.array(typical).T
    if index.backbone and features is not None:
        weights["head/features/mean"] = features.mean(axis=0)
        weights["head/features/scale"] = features.std(axis=0) + 1e-3
    if index.horizon_years:
        weights["head/logit/bias"] -= 3.5
    return model_folder.publish(str(folder), index, files | stored.head_files(index, weights), {})
