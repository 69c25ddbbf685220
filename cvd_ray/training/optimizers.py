"""A recipe's optimiser and its learning rate."""

from typing import Any

import keras

from cvd_core.outputs.model_index import Recipe
from cvd_ray.networks.network import Variables


def learning_rate(recipe: Recipe, epochs_done: float) -> float:
    """The rate of the step that ends after so many epochs, raised to suit several workers."""
    growth = recipe.workers if recipe.optimizer == "sgd" else recipe.workers**0.5
    warmth = min(1, epochs_done / recipe.warmup_epochs) if recipe.warmup_epochs else 1
    decays = -(-epochs_done // recipe.decay_epochs) - 1
    return growth * warmth * recipe.learning_rate * recipe.decay**decays


def build_optimizer(
    recipe: Recipe, variables: Variables, rates: dict[str, float], *, scales_loss: bool
) -> keras.Optimizer:
    """An optimiser that gives each variable its share of the rate, and decays only matrices."""
    is_sgd = recipe.optimizer == "sgd"
    # Keras hands `update_step` either its own variable or the backend's.
    shares = {
        id(form): rates[name]
        for name, variable in variables.items()
        if rates.get(name, 1) != 1
        for form in (variable, variable.value)
    }

    class Shared(keras.optimizers.SGD if is_sgd else keras.optimizers.Adam):  # type: ignore[misc]
        def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
            super().update_step(gradient, variable, learning_rate * shares.get(id(variable), 1))

    own = {"momentum": recipe.momentum} if is_sgd else {}
    optimizer = Shared(weight_decay=recipe.weight_decay or None, **own)
    optimizer.exclude_from_weight_decay([v for v in variables.values() if len(v.shape) < 2])
    if scales_loss:
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(list(variables.values()))
    return optimizer
