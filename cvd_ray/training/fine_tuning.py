"""Training a backbone: as an autoencoder, or under one head after another."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.outputs.model_index import ModelIndex, Recipe
from cvd_ray import backbones
from cvd_ray.backbones.interface import Backbone
from cvd_ray.networks.head import FEATURES, Head, Weights
from cvd_ray.networks.network import HeadLayer, Network, values_of
from cvd_ray.training import recipes
from cvd_ray.training.checkpoints import State
from cvd_ray.training.curves import Curves
from cvd_ray.training.epochs import Hooks, Loop
from cvd_ray.training.examples import Dataset, Examples
from cvd_ray.training.feed import Feed
from cvd_ray.training.heads import HeadFitter, learner_key, starting_head
from cvd_ray.training.learner import Learner
from cvd_ray.training.objectives import Objective, pixels_of, prediction, reconstruction
from cvd_ray.training.strategy import Strategy

_CENTRING_ROWS = 32


class BackboneTrainer:
    """One backbone in Keras, which is traced once and set back to its start for each fit."""

    def __init__(
        self,
        spec: BackboneSpec,
        seed: int,
        strategy: Strategy | None = None,
        *,
        precision: str = "float32",
        xla: bool = False,
    ) -> None:
        self._seed, self._strategy = seed, strategy or Strategy()
        self.precision, self._xla = precision, xla
        with self._dtype_policy():
            self.backbone = backbones.build(spec, seed)
        self.start = self.backbone.weights()
        self._features = tf.function(self.backbone.features, autograph=False)
        self._last: tuple[object, Learner] | None = None

    def pretrain(self, crops: np.ndarray, recipe: Recipe, state: State, hooks: Hooks) -> Curves:
        """Train the autoencoder, whose encoder becomes the start of later fits."""
        with self._dtype_policy():
            objective = reconstruction(self.backbone, self._seed)
        learner = self._new_learner(objective, recipe)
        feed = self._feed(Examples(crops=crops), recipe)
        curves = Loop(learner, recipe, feed, hooks=hooks).run(state).curves
        self.start = self.backbone.weights()
        return curves

    def fine_tune(
        self, data: Dataset, recipe: Recipe, heads: HeadFitter, state: State, hooks: Hooks
    ) -> tuple[Weights, dict[str, Curves]]:
        """The head's weights, and each phase's curves. The backbone keeps what it has learnt."""
        index, phases = data.index, {}
        feed = replace(self._feed(data.training.examples, recipe), head=index.head)
        validation = replace(feed, examples=data.validation.examples)
        self.backbone.assign(self.start)
        self.backbone.unfreeze(recipe.unfrozen_blocks)
        if recipe.starts_from_probe:
            rows, held_out = len(feed.examples), bool(validation.examples)
            first = recipes.head_first_recipe(rows, has_validation=held_out)
            head, phases["head"] = heads.fit(data, first)
        else:
            head, _ = starting_head(data, recipe, None)
            head[f"head/{FEATURES}/mean"] = self._centre(feed)
        # Workers on different processors would otherwise start a rounding error apart.
        head = {name: self._strategy.of_first(values) for name, values in sorted(head.items())}
        learner = self._learner(index, recipe, head)
        learner.start_from(self.start | head)
        loop = Loop(learner, recipe, feed, validation if validation.examples else None, hooks)
        phases["training"] = loop.run(state, may_keep_start=recipe.starts_from_probe).curves
        return values_of({name: learner.objective.variables[name] for name in head}), phases

    def encoder(self, recipe: Recipe) -> Callable[[Examples], np.ndarray]:
        """What gives examples' features under the backbone's present weights."""

        def encode(examples: Examples) -> np.ndarray:
            batches = Feed(examples, recipe.batch_size, self._seed).plain()
            features = [self._features(pixels_of(batch), False) for batch in batches]
            return np.vstack([np.empty((0, self.backbone.width)), *features])[: len(examples)]

        return encode

    def in_float32(self) -> Backbone:
        """Whatever precision it was trained in, a backbone is stored and exported in float32."""
        if self.precision == "float32":
            return self.backbone
        exact = backbones.build(self.backbone.spec, self._seed)
        exact.assign(self.backbone.weights())
        return exact

    def _feed(self, examples: Examples, recipe: Recipe) -> Feed:
        feed = Feed(examples, recipe.batch_size, self._seed, augments=recipe.augment)
        return replace(feed, rank=self._strategy.rank, workers=self._strategy.size)

    def _centre(self, feed: Feed) -> np.ndarray:
        """Pooled features differ little beside their common mean, which would stall a new head."""
        batches = replace(feed, rank=0, workers=1).sample(_CENTRING_ROWS)
        return np.vstack([self._features(pixels_of(batch), True) for batch in batches]).mean(axis=0)

    def _learner(self, index: ModelIndex, recipe: Recipe, head: Weights) -> Learner:
        """Only the last is kept, since an optimiser holds two more copies of the backbone."""
        key = learner_key(index, recipe)
        if self._last is None or self._last[0] != key:
            self._last = None
            network = Network(self.backbone, HeadLayer(Head.of(index), head), index.target)
            self._last = key, self._new_learner(prediction(network, recipe, self._features), recipe)
        return self._last[1]

    def _new_learner(self, objective: Objective, recipe: Recipe) -> Learner:
        float16 = self.precision == "float16"
        return Learner(objective, recipe, self._strategy, xla=self._xla, float16=float16)

    @contextmanager
    def _dtype_policy(self) -> Iterator[None]:
        """Layers built in this block compute in the backbone's precision. The head opts out."""
        is_mixed = self.precision != "float32"
        keras.config.set_dtype_policy(f"mixed_{self.precision}" if is_mixed else "float32")
        try:
            yield
        finally:
            keras.config.set_dtype_policy("float32")
