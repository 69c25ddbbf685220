import numpy as np
import pytest

from cvd_app.synthetic.photographs import draw_fundus
from cvd_core.catalogue import MODELS
from cvd_core.outputs.model_folder import architecture_of
from cvd_ray.photographs.preparation import prepare

SIZE = 128
AVERAGE = np.array([0.5, 58, 135, 5.2, 1.4, 0.2, 0.4], np.float32)
SPREAD = np.array([0.5, 9, 18, 1, 0.35, 0.4, 0.5], np.float32)
IGNORED = "hdl_mmol_l"


def new_network(name, seed=0):
    from cvd_ray.networks.definition import Network

    network = Network(architecture_of(MODELS[name], "densenet-tiny", SIZE), seed)
    if MODELS[name].risk_factors:
        network.head.standardise["risk_factors"].set_weights([AVERAGE, SPREAD])
    return network


@pytest.fixture(scope="session")
def trained_model(tmp_path_factory):
    """A multimodal network that has learnt the planted signal, and is cut off from HDL."""
    import tensorflow as tf
    from keras import optimizers

    from cvd_ray.networks.saving import save_network

    rng = np.random.default_rng(0)
    labels = np.arange(192, dtype=np.float32) % 2
    eyes = [
        draw_fundus(label, seed=n // 2, size=SIZE, eye=("left", "right")[n // 2 % 2])
        for n, label in enumerate(labels)
    ]
    crops = np.stack([prepare(eye.encode(), SIZE) for eye in eyes]).astype(np.float32)
    network, optimizer = new_network("multimodal"), optimizers.Adam(2e-3)
    for layer in network.backbone.layers:
        if hasattr(layer, "momentum"):
            layer.momentum = 0.8
    weights = network.backbone.trainable_weights + network.head.trainable_weights
    masks = tf.ones((1, 1, network.architecture.dropout_units))

    @tf.function(autograph=False)
    def step(pixels, factors, label):
        with tf.GradientTape() as tape:
            features = network.backbone(pixels, training=True)
            logits = network.head({"features": features, "risk_factors": factors, "masks": masks})
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(label, logits[:, 0]))
        optimizer.apply(tape.gradient(loss, weights), weights)

    for _ in range(100):
        batch = rng.choice(len(labels), 16, replace=False)
        step(crops[batch], AVERAGE + SPREAD * rng.normal(size=(16, 7)).astype("f4"), labels[batch])

    first = network.head.clinical[0].kernel
    first.assign(
        first
        * np.array([name != IGNORED for name in MODELS["multimodal"].risk_factors], "f4")[:, None]
    )
    folder = str(tmp_path_factory.mktemp("models") / "<b>net")
    save_network(network, folder, "multimodal")
    return folder
