"""An ONNX encoder, against the PyTorch network that it was exported from."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from pydantic import ValidationError

import cvd
from cvd_core.errors import InputError
from cvd_core.settings.backbones import BackboneSettings
from cvd_ray import backbones
from cvd_ray.photographs.preparation import prepare
from tests.backbones.running import discs, run_export
from tests.training import studies

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("onnx"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Converting a tensor"),
]

CROPS = discs(3, 56)
SCALED = ((CROPS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)


@pytest.fixture(scope="module")
def resnet(torch, transformers):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 24], depths=[1, 1])
    return transformers.ResNetModel(config).eval()


@pytest.fixture
def export(torch, resnet, tmp_path):
    def write(forward, shape=(1, 3, 56, 56), name="encoder.onnx", **options):
        class Wrapped(torch.nn.Module):
            def forward(self, x):
                return forward(x)

        network = Wrapped().eval()
        network.resnet = resnet
        torch.onnx.export(network, (torch.zeros(shape),), tmp_path / name, dynamo=False, **options)
        return str(tmp_path / name)

    return write


def start(path, **keys):
    return backbones.build_start(BackboneSettings(**{"backbone": path, "image_size": 56} | keys))


def features(backbone):
    return np.concatenate([run_export(backbone, crop[None]) for crop in CROPS])


def test_every_way_to_export_a_resnet_gives_its_features(export, resnet, torch):
    with torch.no_grad():
        expected = resnet(torch.tensor(SCALED).permute(0, 3, 1, 2)).pooler_output.flatten(1).numpy()
    free = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n", 2: "height", 3: "width"}}}
    last = (1, 56, 56, 3)
    for forward, shape, options in [
        (lambda x: resnet(x).pooler_output.flatten(1), (1, 3, 56, 56), {}),
        (lambda x: resnet(x).to_tuple(), (2, 3, 32, 32), free),
        (lambda x: resnet(x).last_hidden_state, (1, 3, 56, 56), {}),
        (lambda x: resnet(x.permute(0, 3, 1, 2)).pooler_output, last, {}),
        (lambda x: resnet(x.permute(0, 3, 1, 2))[0].permute(0, 2, 3, 1), last, {}),
    ]:
        backbone = start(export(forward, shape, **options))
        assert backbone.width == 24
        np.testing.assert_allclose(features(backbone), expected, atol=1e-5)


def test_tokens_are_pooled_and_pixels_scaled_as_asked(export):
    path = export(lambda x: x.flatten(2).transpose(1, 2)[:, 1500:1600])
    with pytest.raises(InputError, match="gives tokens"):
        start(path)
    backbone = start(path, pooling="both", pixel_mean=[0] * 3, pixel_sd=[1 / 255] * 3)
    tokens = CROPS.reshape(3, -1, 3)[:, 1500:1600]
    expected = np.hstack([tokens[:, 0], tokens[:, 1:].mean(axis=1)])
    np.testing.assert_allclose(features(backbone), expected, atol=1e-3)


def test_it_is_restored_from_its_weights_and_known_by_them(export, resnet, onnx, tmp_path):
    path = export(lambda x: resnet(x).pooler_output)
    network = onnx.load(path)
    onnx.save(network, path, save_as_external_data=True, location="encoder.onnx.data")
    first, data = start(path), tmp_path / "encoder.onnx.data"
    assert start(path).fingerprint() == first.fingerprint()
    expected, stored = features(first), safetensors.numpy.save(first.weights())
    data.write_bytes(bytes(4) + data.read_bytes()[4:])
    assert start(path).fingerprint() != first.fingerprint()
    data.unlink()
    with pytest.raises(InputError, match=r"lacks the \.data file"):
        start(path)
    restored = backbones.build(first.spec)
    restored.assign(safetensors.numpy.load(stored))
    np.testing.assert_array_equal(features(restored), expected)


def test_a_resnet_trains_and_then_scores_embeds_and_explains_without_its_file(
    export, resnet, torch, tmp_path
):
    rows = studies.people(60)
    studies.draw_photographs(tmp_path, rows)
    path = Path(export(lambda x: resnet(x).pooler_output))
    training = {"backbone": path.name, "image_size": 56, "epochs": 3}
    manifest = rows[["person_id", "label"]].assign(image=rows["image_id"])
    manifest.to_csv(tmp_path / "manifest.csv", index=False)
    keys = {"models": ["image"], "training": training, "cohort": {"images": "photographs"}}
    study = studies.write_study(tmp_path, quick=False, **keys)
    cvd.cohort(study)
    files = [(tmp_path / "photographs" / name).read_bytes() for name in rows["image_id"]]
    pixels = np.stack([prepare(data, 56) for data in files]) / 255
    scaled = torch.tensor((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float()
    with torch.no_grad():
        expected = resnet(scaled.permute(0, 3, 1, 2)).pooler_output.flatten(1).numpy()

    def table(location):
        return pd.read_parquet(location).set_index("image_id").loc[rows["image_id"]]

    first = table(cvd.embed(study)["clinic"])
    np.testing.assert_allclose(first.filter(regex=r"^f\d"), expected, atol=1e-4)
    folder = cvd.train(study)["image"]
    path.unlink()
    scores = table(cvd.score(study)["clinic"])["score"]
    np.testing.assert_allclose(scores, studies.scores(folder, rows, expected).score, atol=0.02)
    assert scores.std() > 0.01
    pd.testing.assert_frame_equal(table(cvd.embed(study, model="image")["clinic"]), first)
    assert "occlusion" in Path(cvd.explain(study)).read_text().lower()


def test_saliency_finds_the_only_cell_that_the_network_reads(export):
    backbone = start(export(lambda x: x[:, :, 16:24, 32:40].amax((2, 3))))
    crop = CROPS[0].copy()
    crop[20, 36] = crop[40, 20] = 255
    heat = backbone.saliency(crop, np.ones(3))
    assert (heat[2, 4], heat.sum()) == (1, 1)


@pytest.mark.parametrize(
    ("forward", "shape", "keys", "message"),
    [
        (lambda x: x.mean((2, 3)), (1, 3, 64, 64), {}, "Set image_size = 64"),
        (lambda x: x.mean((2, 3)), (1, 3, 56, 64), {}, "Crops are square"),
        (lambda x: x.mean((2, 3)), (1, 1, 56, 56), {}, "It must take only floats"),
        (lambda x: x.reshape(4, 3, 56 * 56).mean(2), (4, 3, 56, 56), {}, "a batch of one"),
        (lambda x: (x.mean((2, 3)), x.amax((2, 3))), (1, 3, 56, 56), {}, "its features alone"),
        (lambda x: x.mean((2, 3)), (1, 3, 56, 56), {"pooling": "cls"}, "pooled already"),
        (lambda x: x.permute(0, 2, 3, 1), (1, 3, 56, 56), {}, "not as its input's"),
    ],
)
def test_a_network_that_would_be_misread_is_refused(export, forward, shape, keys, message):
    with pytest.raises(InputError, match=message):
        start(export(forward, shape), **keys)


@pytest.mark.parametrize("content", [None, b"", b"<html>Not found</html>"])
def test_a_file_that_is_no_network_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "encoder.onnx").write_bytes(content)
    with pytest.raises(InputError, match=r"training\.backbone: .*encoder\.onnx"):
        start(str(tmp_path / "encoder.onnx"))


@pytest.mark.parametrize(
    "keys",
    [
        {"backbone": "encoder.onnx", "init": "imagenet"},
        {"backbone": "encoder.onnx", "unfrozen_blocks": 1},
        {"init": "encoder.onnx"},
    ],
)
def test_an_encoder_has_no_other_start_and_does_not_learn(keys):
    with pytest.raises(ValidationError, match="ONNX"):
        BackboneSettings(**keys)
