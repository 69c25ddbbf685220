"""Fitting a head to covariates and frozen features, many times over with one trace."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Lock

import numpy as np
import tensorflow as tf

from cvd_core.outputs.model_index import ModelIndex, Recipe
from cvd_core.targets.target import people_in
from cvd_ray.networks.head import OUTPUT, Head, Weights
from cvd_ray.networks.network import HeadLayer, Network, values_of
from cvd_ray.training.checkpoints import State
from cvd_ray.training.curves import Curves, best_epoch
from cvd_ray.training.epochs import Loop
from cvd_ray.training.examples import Dataset
from cvd_ray.training.feed import Feed
from cvd_ray.training.learner import Learner
from cvd_ray.training.moments import moments_of
from cvd_ray.training.objectives import prediction
from cvd_ray.training.probe import Probe, along_probe, fit_probe
from cvd_ray.training.rescaling import rescaled

_STEPS_AT_ONCE, _LEAST_ROWS_AT_ONCE = 8, 256
# XLA takes two seconds to compile a step, which is then three times as quick. It also rounds
# differently, so the choice must not depend on what else is being trained.
_ROWS_WORTH_COMPILING = 16_000
# What a step is traced from. The other keys of a recipe only steer the loop around it.
_TRACED = {"optimizer", "momentum", "weight_decay", "batch_size", "averages_weights"}


def starting_head(
    data: Dataset, recipe: Recipe, features: np.ndarray | None
) -> tuple[Weights, Probe | None]:
    """A head's first weights, which standardise its inputs, and the probe that they follow."""
    index, examples = data.index, data.training.examples
    head, labels = Head.of(index), np.asarray(examples.labels)
    moments = moments_of(examples, features, index.target.residuals(labels))
    weights = head.initial_weights(index.seed) | moments.standardisation()
    weights[f"head/{OUTPUT}/bias"] = index.target.null_outputs(labels).astype(np.float32)
    if not recipe.starts_from_probe:
        return weights, None
    probe = fit_probe(moments, people_in(data.training.rows))
    return weights | along_probe(head, weights, moments, probe, index.seed), probe


def learner_key(index: ModelIndex, recipe: Recipe) -> object:
    """Equal for fits that one `Learner` can do."""
    return Head.of(index), index.target.kind, recipe.model_dump_json(include=_TRACED)


class HeadFitter:
    """Safe to use from several threads, each of which fits a head of its own."""

    def __init__(self, features: np.ndarray | None) -> None:
        self._features = features
        self._idle: defaultdict[object, list[Learner]] = defaultdict(list)
        self._lock = Lock()

    def fit(self, data: Dataset, recipe: Recipe) -> tuple[Weights, Curves]:
        weights, curves = self._fit(data, recipe)
        if recipe.refits and data.validation.examples:
            found = {"epochs": best_epoch(curves), "patience": None}
            weights, _ = self._fit(data.with_nobody_held_out(), recipe.model_copy(update=found))
        return weights, curves

    def _fit(self, data: Dataset, recipe: Recipe) -> tuple[Weights, Curves]:
        index = data.index
        features = self._features if index.uses_photograph else None
        weights, probe = starting_head(data, recipe, features)
        feed = Feed(
            data.training.examples,
            recipe.batch_size,
            index.seed,
            index.head,
            features=features,
            steps_at_once=max(_STEPS_AT_ONCE, _LEAST_ROWS_AT_ONCE // recipe.batch_size),
        )
        validation = replace(feed, examples=data.validation.examples)
        xla = len(feed.examples) >= _ROWS_WORTH_COMPILING
        # A GPU would spend longer starting each of a head's small kernels than running it.
        with tf.device("CPU"), self._learner(index, recipe, weights, xla=xla) as learner:
            learner.start_from(weights)
            loop = Loop(learner, recipe, feed, validation if validation.examples else None)
            curves = loop.run(State()).curves
            weights = values_of(learner.objective.variables)
        if probe and recipe.rescales_outputs:
            weights |= rescaled(Head.of(index), weights, index.target, feed, probe.optimism)
        return weights, curves

    @contextmanager
    def _learner(
        self, index: ModelIndex, recipe: Recipe, weights: Weights, *, xla: bool
    ) -> Iterator[Learner]:
        idle = self._idle[learner_key(index, recipe), xla]
        with self._lock:
            if not idle:
                network = Network(None, HeadLayer(Head.of(index), weights), index.target)
                idle.append(Learner(prediction(network, recipe), recipe, xla=xla))
            learner = idle.pop()
        yield learner
        idle.append(learner)
