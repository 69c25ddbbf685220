"""The training loop that every network and the autoencoder go through."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cvd_core.errors import InputError
from cvd_core.outputs.model_index import Recipe
from cvd_ray.networks.network import assign, values_of
from cvd_ray.training.checkpoints import State
from cvd_ray.training.curves import best_epoch, epochs_run, has_stalled
from cvd_ray.training.feed import Feed
from cvd_ray.training.learner import Learner
from cvd_ray.training.optimizers import learning_rate

_CALIBRATION_ROWS = 1024


@dataclass(frozen=True)
class Hooks:
    """How the loop reaches the world outside it."""

    stepped: Callable[[int], None] = lambda rows_done: None
    save: Callable[[State], None] | None = None
    agree: Callable[[float], float] = lambda value: value
    """Gives every worker the first one's value, so that all stop at the same epoch."""


@dataclass(frozen=True)
class Loop:
    learner: Learner
    recipe: Recipe
    training: Feed
    validation: Feed | None = None
    hooks: Hooks = Hooks()

    def run(self, state: State, *, may_keep_start: bool = False) -> State:
        """Train on from `state`, and leave the weights to keep in place.

        With `may_keep_start`, the weights as they are compete with every epoch's, as epoch 0.
        """
        learner, weights = self.learner, self.learner.objective.variables
        if state.variables:
            assign(learner.state(), state.variables)
        elif may_keep_start and self._stops_early:
            self._judge(state, {"epoch": 0})
        clock = time.perf_counter()
        while not self._is_finished(state):
            point = self._epoch(epochs_run(state.curves) + 1)
            # Each epoch's time includes the validation and checkpoint that came before it.
            point["seconds"], clock = round(time.perf_counter() - clock, 3), time.perf_counter()
            self._judge(state, point)
            if self.hooks.save:
                state.variables = values_of(learner.state())
                self.hooks.save(state)
        if state.best:
            assign({name: weights[name] for name in state.best}, state.best)
        if not self._stops_early:
            learner.calibrate(self.training.sample(_CALIBRATION_ROWS))
        # The last step may have overflowed, and no loss has been computed since.
        largest = sum(float(np.abs(values).max()) for values in values_of(weights).values())
        _finite(largest, epochs_run(state.curves))
        return state

    @property
    def _stops_early(self) -> bool:
        return bool(self.validation and self.recipe.patience)

    def _is_finished(self, state: State) -> bool:
        recipe, curves = self.recipe, state.curves
        if epochs_run(curves) >= recipe.epochs:
            return True
        return self._stops_early and has_stalled(curves, recipe.patience or 0, recipe.tolerance)

    def _epoch(self, epoch: int) -> dict[str, float]:
        feed, rows, total = self.training, len(self.training.examples), 0.0
        for number, batch in enumerate(feed.training(epoch), start=1):
            done = (epoch - 1) * rows + min(number * feed.rows_at_once, rows)
            rate = learning_rate(self.recipe, done / rows)
            total += _finite(self.learner.learn(batch, rate), epoch)
            self.hooks.stepped(done)
        return {"epoch": epoch, "learning_rate": rate, "loss": total / rows}

    def _judge(self, state: State, point: dict[str, float]) -> None:
        """Add an epoch to the curves, and remember its weights if they are the ones to keep."""
        learner, weights = self.learner, self.learner.objective.variables
        state.curves.append(point)
        average = learner.take_average()
        if not (self.validation and self._stops_early):
            state.best = average
            return
        averaged = {name: weights[name] for name in average}
        last = values_of(averaged)
        assign(averaged, average)
        learner.calibrate(self.training.sample(_CALIBRATION_ROWS))
        loss = learner.total_loss(self.validation.plain()) / len(self.validation.examples)
        point["validation_loss"] = _finite(self.hooks.agree(loss), point["epoch"])
        if best_epoch(state.curves) == point["epoch"]:
            state.best = average or values_of(weights)
        assign(averaged, last)


def _finite(value: float, epoch: float) -> float:
    if not math.isfinite(value):
        raise InputError(
            f"the loss was not finite in epoch {epoch}. Lower training.learning_rate, "
            "and check the weights that training.init names."
        )
    return value
