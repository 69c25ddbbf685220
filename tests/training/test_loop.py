"""The training loop, in this process."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from cvd_core.catalogue import MODELS
from cvd_core.errors import InputError
from cvd_core.outputs.model_folder import architecture_of
from cvd_core.settings.training import TrainingSettings
from cvd_ray.training.checkpoints import State
from cvd_ray.training.examples import Examples
from cvd_ray.training.feed import Feed

pytestmark = pytest.mark.slow


def noise_examples(folder, count):
    random = np.random.default_rng(0)
    crops = np.array([f"{folder}/{number}.npy" for number in range(count)], dtype=object)
    for crop in crops:
        np.save(crop, (random.random((32, 32, 3)) * random.integers(50, 255)).astype(np.uint8))
    labels = random.integers(0, 2, count).astype(np.float32)
    return Examples(labels, random.normal(size=(count, 7)).astype(np.float32), crops)


def prepare(name, examples, team=None, adjust=lambda network: None, **keys):
    from cvd_ray.networks.definition import Network
    from cvd_ray.training.learner import Learner, classification
    from cvd_ray.training.team import Team

    settings, team = TrainingSettings(**keys), team or Team()
    network = Network(architecture_of(MODELS[name], "densenet-tiny", 32))
    adjust(network)
    examples = examples if network.backbone else replace(examples, crops=None)
    shape, size = network.architecture, settings.batch_size
    feed = Feed(examples, shape, size, 0, True, rank=team.rank, workers=team.size)
    return network, Learner(classification(network, frozen=False), settings, team), feed


def train(learner, feed, validation=None, state=None):
    """The final weights, the learning curves, and each epoch's checkpoint."""
    from cvd_ray.networks.definition import values_of
    from cvd_ray.training.epochs import Hooks, run_epochs

    saved = []
    hooks = Hooks(save=lambda state: saved.append(copy.deepcopy(state)))
    curves = run_epochs(learner, feed, validation, state or State(), hooks)
    return values_of(learner.objective.variables), curves, saved


def test_the_rate_decays_by_epoch_and_grows_with_workers():
    from cvd_ray.training.learner import learning_rate

    rates = [learning_rate(TrainingSettings(), epoch, 1) for epoch in (1, 10, 11, 20, 21)]
    assert rates == pytest.approx([0.001, 0.001, 0.0009, 0.0009, 0.00081])
    assert learning_rate(TrainingSettings(), 1, 4) == pytest.approx(0.004)
    assert learning_rate(TrainingSettings(optimizer="adam"), 1, 4) == pytest.approx(0.002)


def test_a_step_is_the_gradient_of_the_mean_cross_entropy(tmp_path):
    examples = noise_examples(tmp_path, 8)
    network, learner, feed = prepare(
        "logistic", examples, batch_size=8, learning_rate=0.5, epochs=1
    )
    before = network.head.logit.kernel.numpy()[:, 0].copy()
    predicted = 1 / (1 + np.exp(-examples.risk_factors @ before))
    after, curves, _ = train(learner, feed)
    gradient = examples.risk_factors.T @ (predicted - examples.labels) / 8
    np.testing.assert_allclose(after["head/logit/kernel"][:, 0], before - 0.5 * gradient, atol=1e-6)
    likelihoods = np.where(examples.labels, predicted, 1 - predicted)
    assert curves[0]["loss"] == pytest.approx(-np.log(likelihoods).mean(), rel=1e-5)


def test_resuming_gives_the_weights_of_an_unbroken_run(tmp_path):
    examples, keys = noise_examples(tmp_path, 11), {"epochs": 3, "optimizer": "adam"}
    unbroken, _, saved = train(*prepare("multimodal", examples, **keys)[1:])
    resumed, curves, again = train(*prepare("multimodal", examples, **keys)[1:], state=saved[0])
    assert (len(curves), len(again)) == (3, 2)
    for name, weight in unbroken.items():
        np.testing.assert_allclose(resumed[name], weight, atol=1e-6)


def test_batch_norm_holds_the_training_photographs_statistics_after_a_short_run(tmp_path):
    import keras

    examples = noise_examples(tmp_path, 12)
    network, learner, feed = prepare("multimodal", examples, epochs=1)
    train(learner, feed)
    backbone = network.backbone
    stem = keras.Model(backbone.input, backbone.get_layer("conv1_conv").output)
    activations = stem(np.stack([np.load(crop) for crop in examples.crops])).numpy()
    norm = backbone.get_layer("conv1_bn")
    np.testing.assert_allclose(norm.moving_mean, activations.mean((0, 1, 2)), atol=1e-4)
    np.testing.assert_allclose(norm.moving_variance, activations.var((0, 1, 2)), rtol=1e-3)


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    examples = noise_examples(tmp_path, 40)
    _, learner, feed = prepare("clinical", examples, epochs=50, patience=3, optimizer="adam")
    contrary = replace(feed, examples=replace(feed.examples, labels=1 - examples.labels))
    _, curves, _ = train(learner, feed, contrary)
    losses = [point["validation_loss"] for point in curves]
    assert len(losses) == np.argmin(losses) + 1 + 3 < 50
    assert learner.total_loss(contrary.plain()) / 40 == pytest.approx(min(losses))


def test_a_loss_that_is_not_finite_stops_training_at_once(tmp_path):
    _, learner, feed = prepare("clinical", noise_examples(tmp_path, 40), learning_rate=1e20)
    with pytest.raises(InputError, match="not finite in epoch 1"):
        train(learner, feed)


def test_a_mixed_precision_step_follows_the_float32_one(tmp_path):
    import keras

    examples, keys = noise_examples(tmp_path, 16), {"epochs": 1, "batch_size": 16}
    network, *exact = prepare("multimodal", examples, **keys)
    name = "backbone/conv5_block1_2_conv/kernel"
    start = network.variables()[name].numpy().copy()
    keras.config.set_dtype_policy("mixed_float16")
    try:
        network, *mixed = prepare("multimodal", examples, **keys)
    finally:
        keras.config.set_dtype_policy("float32")
    assert network.backbone.get_layer("conv1_conv").compute_dtype == "float16"
    step, mixed_step = (train(*run)[0][name] - start for run in (exact, mixed))
    assert np.linalg.norm(mixed_step - step) < 0.2 * np.linalg.norm(step)


def test_a_head_on_many_frozen_features_keeps_up_with_a_linear_probe():
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score

    from cvd_ray.networks.definition import Network
    from cvd_ray.training.closed_form import learn_normalisation
    from cvd_ray.training.learner import Learner, classification
    from cvd_ray.training.team import Team

    random = np.random.default_rng(0)
    labels = random.integers(0, 2, 2400).astype(np.float32)
    features = (random.normal(size=(2400, 1024)) + 0.07 * labels[:, None]).astype(np.float32)
    network = Network(architecture_of(MODELS["image"], "densenet121", 32))
    examples = Examples(labels[:400], feature_rows=np.arange(400))
    learn_normalisation(network, examples, features)
    learner = Learner(classification(network, frozen=True), TrainingSettings(), Team())
    train(learner, Feed(examples, network.architecture, 4, 0, features=features))
    ours = network.sampled_head()({"features": features[400:], "masks": np.ones((1, 160))})
    probe = LogisticRegression(C=0.01).fit(features[:400], labels[:400])
    theirs = roc_auc_score(labels[400:], probe.decision_function(features[400:]))
    assert roc_auc_score(labels[400:], ours.numpy()[:, 0]) > theirs - 0.02 > 0.7
