import numpy as np
import pytest

from cvd_app.synthetic.photographs import draw_fundus
from cvd_core.models import PHOTOGRAPH, RISK_FACTORS
from cvd_core.outputs import model_folder
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_ray import backbones
from cvd_ray.networks import stored
from cvd_ray.networks.head import Head
from cvd_ray.photographs.preparation import prepare
from tests.training.made_up import made_up_index

SIZE = 128
SPEC = BackboneSpec(name="densenet-tiny", image_size=SIZE)
AVERAGE = np.array([0.5, 58, 135, 5.2, 1.4, 0.2, 0.4], np.float32)
SPREAD = np.array([0.5, 9, 18, 1, 0.35, 0.4, 0.5], np.float32)
IGNORED = "hdl_mmol_l"


@pytest.fixture(scope="session")
def trained_model(tmp_path_factory):
    """A multimodal network that has learnt the planted signal, and is cut off from HDL."""
    import keras
    import tensorflow as tf

    from cvd_ray.networks.network import HeadLayer, values_of

    rng = np.random.default_rng(0)
    labels = np.arange(192, dtype=np.float32) % 2
    eyes = [
        draw_fundus(label, seed=n // 2, size=SIZE, eye=("left", "right")[n // 2 % 2])
        for n, label in enumerate(labels)
    ]
    crops = np.stack([prepare(eye.encode(), SIZE) for eye in eyes]).astype(np.float32)
    index = made_up_index("multimodal", (PHOTOGRAPH, *RISK_FACTORS), backbone=SPEC)
    scaling = {"head/risk_factors/mean": AVERAGE, "head/risk_factors/scale": SPREAD}
    head = HeadLayer(Head.of(index), Head.of(index).initial_weights(0) | scaling)
    backbone, optimizer = backbones.build(SPEC), keras.optimizers.Adam(2e-3)
    for layer in backbone.batch_norms():
        layer.momentum = 0.8
    weights = backbone.model.trainable_weights + head.trainable_weights

    @tf.function(autograph=False)
    def step(pixels, factors, label):
        with tf.GradientTape() as tape:
            features = backbone.model(pixels, training=True)
            logits = head({"features": features, "risk_factors": factors})
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(label, logits[:, 0]))
        optimizer.apply(tape.gradient(loss, weights), weights)

    for _ in range(100):
        batch = rng.choice(len(labels), 16, replace=False)
        step(crops[batch], AVERAGE + SPREAD * rng.normal(size=(16, 7)).astype("f4"), labels[batch])

    learnt = values_of(head.named_variables)
    learnt["head/clinical1/kernel"][RISK_FACTORS.index(IGNORED)] = 0
    index = index.model_copy(update={"backbone_fingerprint": backbone.fingerprint()})
    folder = str(tmp_path_factory.mktemp("models") / "<b>net")
    files = stored.backbone_files(backbone) | stored.head_files(index, learnt)
    model_folder.publish(folder, index, files, {})
    return folder
