"""How each kind of network is trained, where the study file does not say."""

from typing import Any

from cvd_core.outputs.model_index import Recipe
from cvd_core.settings.training import TrainingSettings
from cvd_ray import backbones

_PAPER = {"optimizer": "sgd", "learning_rate": 0.001, "batch_size": 4, "epochs": 20}
_HEAD = {"optimizer": "adamw", "weight_decay": 0.1}
# From the least number of rows that each suits. Few rows make few steps an epoch, and at a higher
# rate the noise of a small batch now and then wrecks the linear start.
_HEAD_SCHEDULES = {
    32_000: {"batch_size": 512, "learning_rate": 0.003, "epochs": 30, "patience": 2},
    8_000: {"batch_size": 256, "learning_rate": 0.002, "epochs": 50, "patience": 4},
    1_000: {"batch_size": 64, "learning_rate": 0.001, "epochs": 100, "patience": 8},
    0: {"batch_size": 32, "learning_rate": 0.001, "epochs": 200, "patience": 20},
}
# With fewer rows, the people who are held out are missed.
_ENOUGH_TO_SPARE = 8_000
# Only for heads on features, whose epochs are slow. A twin that stopped short of its best would
# flatter the photograph.
_TOLERANCE = 0.001
_FINE_TUNING = {
    "optimizer": "adamw",
    "learning_rate": 0.00003,
    "weight_decay": 0.05,
    "batch_size": 16,
    "epochs": 20,
    "warmup_epochs": 1,
    "patience": 5,
}
_KERAS_ADAMW_DECAY = 0.004

_OF_ANY_NETWORK = {
    *("optimizer", "learning_rate", "batch_size", "epochs", "patience"),
    *("momentum", "weight_decay", "decay", "decay_epochs"),
}
_OF_A_BACKBONE = {"warmup_epochs", "layer_decay", "augment", "unfrozen_blocks", "workers"}


def head_recipe(settings: TrainingSettings, rows: int, *, reads_features: bool) -> Recipe:
    """The recipe of a network on covariates, frozen features or both."""
    if settings.recipe == "paper":
        return _recipe(_PAPER | {"starts_from_probe": reads_features}, settings, _OF_ANY_NETWORK)
    defaults = _head_defaults(rows) | {"refits": rows < _ENOUGH_TO_SPARE}
    defaults["tolerance"] = _TOLERANCE * reads_features
    return _recipe(defaults, settings, _OF_ANY_NETWORK)


def backbone_recipe(settings: TrainingSettings) -> Recipe:
    """The recipe of a network whose backbone learns too.

    A pretrained backbone keeps its BatchNorm statistics, and its head is first trained on the
    frozen features: the gradients of a random head would undo what the backbone knows.
    """
    defaults = _PAPER
    if settings.is_pretrained and settings.recipe != "paper":
        defaults = _FINE_TUNING | backbones.fine_tuning_defaults(settings)
        defaults |= {"starts_from_probe": True, "keeps_batch_statistics": True}
    return _recipe(defaults, settings, _OF_ANY_NETWORK | _OF_A_BACKBONE)


def head_first_recipe(rows: int, *, has_validation: bool) -> Recipe:
    """The recipe of a head before fine-tuning. The study's keys are meant for what follows it."""
    recipe = Recipe(**_head_defaults(rows))
    return recipe if has_validation else without_stopping(recipe, TrainingSettings())


def pretraining_recipe(settings: TrainingSettings) -> Recipe:
    """The autoencoder's recipe. The paper gives none, and plain SGD barely moves a U-Net."""
    defaults = _PAPER | {"optimizer": "adam", "learning_rate": 0.0001}
    keys = {"epochs", "batch_size", "decay", "decay_epochs", "augment", "workers"}
    given = settings.model_dump(include=keys, exclude_none=True)
    if settings.pretraining_epochs:
        given["epochs"] = settings.pretraining_epochs
    return Recipe(**defaults | given)


def without_stopping(recipe: Recipe, settings: TrainingSettings) -> Recipe:
    """The recipe with nobody held out: it runs only as long as it would have waited."""
    epochs = settings.epochs or min(recipe.epochs, recipe.patience or recipe.epochs)
    changes = {"epochs": epochs, "patience": None, "validation_fraction": None, "refits": False}
    return recipe.model_copy(update=changes)


def _head_defaults(rows: int) -> dict[str, Any]:
    schedule = next(keys for least, keys in _HEAD_SCHEDULES.items() if rows >= least)
    aids = dict.fromkeys(("starts_from_probe", "averages_weights", "rescales_outputs"), True)
    return _HEAD | schedule | aids


def _recipe(defaults: dict[str, Any], settings: TrainingSettings, keys: set[str]) -> Recipe:
    given = settings.model_dump(include=keys, exclude_none=True)
    chosen = defaults | given | ({"optimizer": "sgd"} if settings.momentum else {})
    if "weight_decay" not in given:
        decays = chosen["optimizer"] == "adamw"
        chosen["weight_decay"] = defaults.get("weight_decay", _KERAS_ADAMW_DECAY) * decays
    patience = chosen.get("patience") or defaults.get("patience")
    held_out = {"patience": patience, "validation_fraction": settings.validation_fraction}
    recipe = Recipe(**chosen | held_out)
    return recipe if chosen.get("patience") else without_stopping(recipe, settings)
