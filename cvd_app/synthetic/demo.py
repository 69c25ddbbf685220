"""The demo study: develop in a made-up hospital, and validate in a made-up biobank."""

import os

from cvd_app.synthetic.export import FIRST_ID, Export
from cvd_app.synthetic.study_file import claim_folder
from cvd_core import storage

_RISK_FACTORS = ["age", "sex", "smoker", "sbp_mmhg", "diabetes", "bmi"]
# Small enough for a laptop. The paper's network and schedule are the defaults.
_SETTINGS = {
    "outcomes": ["cvd", "heart_failure"],
    "training": {
        "backbone": "densenet-tiny",
        "image_size": 96,
        "init": "autoencoder",
        "pretraining_epochs": 1,
        "epochs": 8,
        "batch_size": 16,
        "optimizer": "adam",
        "learning_rate": 0.002,
    },
    # Each network that sees the photograph is trained from the pixels up, so there are only three.
    "models": {
        **{name: {} for name in ("logistic", "image", "clinical", "multimodal")},
        **{name: {} for name in ("pce", "framingham")},
        "base_risk": {"inputs": _RISK_FACTORS, "target": "incident", "method": "cox"},
        "retina_risk": {
            "inputs": ["photograph", *_RISK_FACTORS],
            "target": "incident",
            # A hundred events are too few to teach a backbone, so this one leaves it frozen.
            "method": "cox",
            "baseline": "base_risk",
        },
        "retinal_age": {"inputs": ["photograph"], "target": "age"},
    },
}


def write_demo(folder: str | os.PathLike[str], people: int = 1000, seed: int = 0) -> str:
    """Write two cohorts of `people` each, and return the location of their study file.

    A second call with the same arguments changes nothing, or finishes an interrupted first one.
    """
    location = storage.resolve(folder)
    exports = {
        "hospital": Export("tables", people, 2 * seed),
        "biobank": Export("ukb", people, 2 * seed + 1, first_id=FIRST_ID + people),
    }
    roles = {"hospital": "development", "biobank": "external"}
    cohorts = {name: export.cohort_settings(roles[name], name) for name, export in exports.items()}
    settings = {"output": "out", "seed": seed, "cohorts": cohorts, **_SETTINGS}
    study = claim_folder(location, list(exports.values()), settings)
    for name, export in exports.items():
        export.write(storage.join(location, name))
    return study
