"""The training loop, in this process."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from cvd_core.errors import InputError
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.outputs.model_index import Recipe
from cvd_ray import backbones
from cvd_ray.networks.head import Head
from cvd_ray.training.checkpoints import State
from cvd_ray.training.curves import has_stalled
from cvd_ray.training.examples import Examples
from cvd_ray.training.feed import Feed
from tests.training.made_up import made_up_index

pytestmark = pytest.mark.slow

SPEC = BackboneSpec(name="densenet-tiny", image_size=32)
INPUTS = ["age", "sbp_mmhg", "diabetes"]
INDEXES = {
    "logistic": made_up_index("logistic", INPUTS, method="logistic"),
    "clinical": made_up_index("clinical", INPUTS),
    "multimodal": made_up_index("multimodal", ["photograph", *INPUTS], backbone=SPEC),
}
PLAIN = {"optimizer": "sgd", "learning_rate": 0.001, "batch_size": 4, "epochs": 1}


def noise_examples(folder, count):
    random = np.random.default_rng(0)
    crops = np.array([f"{folder}/{number}.npy" for number in range(count)], dtype=object)
    for crop in crops:
        np.save(crop, (random.random((32, 32, 3)) * random.integers(50, 255)).astype(np.uint8))
    labels = random.integers(0, 2, (count, 1)).astype(np.float32)
    return Examples(labels, random.normal(size=(count, 3)).astype(np.float32), crops)


def loop_of(name, examples, strategy=None, steps_at_once=1, xla=False, float16=False, **keys):
    from cvd_ray.networks.network import HeadLayer, Network
    from cvd_ray.training.epochs import Loop
    from cvd_ray.training.learner import Learner
    from cvd_ray.training.objectives import prediction
    from cvd_ray.training.strategy import Strategy

    index, strategy = INDEXES[name], strategy or Strategy()
    recipe, head = Recipe(**PLAIN | keys, workers=strategy.size), Head.of(index)
    backbone = backbones.build(SPEC) if index.backbone else None
    network = Network(backbone, HeadLayer(head, head.initial_weights(0)), index.target)
    learner = Learner(prediction(network, recipe), recipe, strategy, xla=xla, float16=float16)
    feed = Feed(
        examples if backbone else replace(examples, crops=None),
        recipe.batch_size,
        seed=0,
        head=index.head,
        augments=True,
        steps_at_once=steps_at_once,
        rank=strategy.rank,
        workers=strategy.size,
    )
    return Loop(learner, recipe, feed)


def weights_of(loop):
    return {name: v.numpy().copy() for name, v in loop.learner.objective.variables.items()}


def train(loop, state=None, **options):
    """The final weights, the learning curves, and each epoch's checkpoint."""
    from cvd_ray.training.epochs import Hooks

    saved = []
    hooks = Hooks(save=lambda state: saved.append(copy.deepcopy(state)))
    state = replace(loop, hooks=hooks).run(state or State(), **options)
    return weights_of(loop), state.curves, saved


def changes(loop):
    before = weights_of(loop)
    return {name: after - before[name] for name, after in train(loop)[0].items()}


def test_the_rate_warms_up_decays_by_epoch_and_grows_with_workers():
    from cvd_ray.training.optimizers import learning_rate

    def rate(done, **keys):
        return learning_rate(Recipe(**PLAIN | {"decay": 0.9} | keys), done)

    rates = [rate(done) for done in (0.1, 10, 10.1, 20, 20.1)]
    assert rates == pytest.approx([0.001, 0.001, 0.0009, 0.0009, 0.00081])
    assert rate(1, workers=4) == pytest.approx(0.004)
    assert rate(1, workers=4, optimizer="adam") == pytest.approx(0.002)
    assert [rate(done, warmup_epochs=2) for done in (0.5, 3)] == pytest.approx([0.00025, 0.001])


@pytest.mark.parametrize("xla", [False, True])
def test_several_steps_in_one_call_are_gradient_descent_with_decay_and_averaging(tmp_path, xla):
    examples = noise_examples(tmp_path, 19)
    keys = {"learning_rate": 0.5, "weight_decay": 0.1, "averages_weights": True}
    loop = loop_of("logistic", examples, steps_at_once=3, xla=xla, **keys)
    kernel, bias, path, total = weights_of(loop)["head/logit/kernel"], 0, [], 0
    for batch in replace(loop.training, steps_at_once=1).training(1):
        rows, labels = (batch[name][batch["weights"] > 0] for name in ("risk_factors", "labels"))
        predicted = 1 / (1 + np.exp(-rows @ kernel - bias))
        total -= np.log(np.where(labels, predicted, 1 - predicted)).sum()
        kernel = (1 - 0.5 * 0.1) * kernel - 0.5 * rows.T @ (predicted - labels) / 4
        bias = bias - 0.5 * (predicted - labels).sum() / 4
        path.append(kernel)
    after, curves, _ = train(loop)
    np.testing.assert_allclose(after["head/logit/kernel"], np.mean(path, axis=0), atol=1e-6)
    assert curves[0]["loss"] == pytest.approx(total / 19, rel=1e-5)


def test_a_learner_that_starts_again_forgets_its_earlier_fit(tmp_path):
    loop = loop_of("clinical", noise_examples(tmp_path, 20), optimizer="adam", epochs=2)
    start, first = weights_of(loop), train(loop)[0]
    loop.learner.start_from(start)
    np.testing.assert_equal(train(loop)[0], first)


def test_resuming_gives_the_weights_of_an_unbroken_run_and_batch_norm_is_measured(tmp_path):
    import keras

    examples = noise_examples(tmp_path, 12)
    loop = loop_of("multimodal", examples, epochs=3, optimizer="adam")
    start = weights_of(loop)
    unbroken, _, saved = train(loop)
    loop.learner.start_from(start)
    resumed, curves, again = train(loop, saved[0])
    assert (len(curves), len(again)) == (3, 2)
    for name, weight in unbroken.items():
        np.testing.assert_allclose(resumed[name], weight, atol=1e-6)

    model = loop.learner.objective.normalising.model
    stem = keras.Model(model.input, model.get_layer("conv1_conv").output)
    activations = stem(np.stack([np.load(crop) for crop in examples.crops])).numpy()
    norm = model.get_layer("conv1_bn")
    np.testing.assert_allclose(norm.moving_mean, activations.mean((0, 1, 2)), atol=1e-4)
    np.testing.assert_allclose(norm.moving_variance, activations.var((0, 1, 2)), rtol=1e-3)


@pytest.mark.parametrize("may_keep_start", [False, True])
def test_early_stopping_keeps_the_best_epoch(tmp_path, may_keep_start):
    examples = noise_examples(tmp_path, 40)
    loop = loop_of("clinical", examples, epochs=50, patience=3, optimizer="adam")
    opposite = replace(loop.training.examples, labels=1 - examples.labels)
    contrary = replace(loop.training, examples=opposite)
    _, curves, _ = train(replace(loop, validation=contrary), may_keep_start=may_keep_start)
    losses = [point["validation_loss"] for point in curves]
    assert curves[0]["epoch"] == (0 if may_keep_start else 1)
    assert len(losses) == np.argmin(losses) + 1 + 3 < 50
    assert loop.learner.total_loss(contrary.plain()) / 40 == pytest.approx(min(losses))


@pytest.mark.parametrize(
    ("losses", "tolerance", "stops"),
    [
        ([1, 1], 0.1, False),
        ([1, 1.2, 1], 0, True),
        ([1, 1.2, 0.99], 0, False),
        ([1, 0.97, 0.94], 0.1, True),
        ([1, 0.94, 0.88], 0.1, False),
    ],
)
def test_gains_over_the_whole_patience_must_exceed_the_tolerance(losses, tolerance, stops):
    assert has_stalled([{"validation_loss": loss} for loss in losses], 2, tolerance) == stops


def test_a_loss_that_is_not_finite_stops_training_at_once(tmp_path):
    with pytest.raises(InputError, match="not finite in epoch 1"):
        train(loop_of("clinical", noise_examples(tmp_path, 40), learning_rate=1e20))


@pytest.fixture(scope="module")
def one_step(tmp_path_factory):
    examples = noise_examples(tmp_path_factory.mktemp("crops"), 16)

    def step(**keys):
        return changes(loop_of("multimodal", examples, batch_size=16, learning_rate=0.1, **keys))

    return step, step()


def distance(step, exact, name):
    return np.linalg.norm(step[name] - exact[name]) / np.linalg.norm(exact[name])


def test_a_mixed_precision_step_follows_the_float32_one(one_step):
    import keras

    step, exact = one_step
    keras.config.set_dtype_policy("mixed_float16")
    try:
        mixed = step(float16=True)
    finally:
        keras.config.set_dtype_policy("float32")
    assert 0 < distance(mixed, exact, "backbone/conv5_block1_2_conv/kernel") < 0.2


def test_each_block_learns_at_a_share_of_the_next_ones_rate_also_under_xla(one_step):
    from tensorflow.python.framework.config import disable_op_determinism

    # Tests of scoring turn it on for this whole process, and XLA has no such gradient of pooling.
    disable_op_determinism()
    step, exact = one_step
    decayed = step(layer_decay=0.5, xla=True)
    shares = {"head/logit": 1, "backbone/conv5_block1_2_conv": 1, "backbone/conv1_conv": 0.5**4}
    for layer, share in shares.items():
        name = f"{layer}/kernel"
        assert distance(decayed, {name: share * exact[name]}, name) < 0.02
