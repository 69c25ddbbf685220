"""What `cvd check` says of the backbone's keys and weights."""

import fractions
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from pydantic import ValidationError

from cvd_app.check import find_problems
from cvd_core.errors import InputError
from cvd_core.settings.backbones import BackboneSettings
from cvd_ray import backbones
from cvd_ray.backbones.saliency import within_field_of_view
from tests.backbones.checkpoints import WIDTH, save_pth, timm_state
from tests.backbones.running import discs
from tests.training.studies import write_study


def settings_for(folder, state, config=None, **keys):
    folder.mkdir(exist_ok=True)
    safetensors.numpy.save_file(state, folder / "model.safetensors")
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    return BackboneSettings(backbone="vit", init=str(folder / "model.safetensors"), **keys)


def test_the_check_describes_the_weights_and_loads_no_engine(tmp_path):
    config = {"global_pool": "avg", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}
    settings = settings_for(tmp_path, timm_state(registers=4), config)
    script = (
        "import sys; from cvd_ray.backbones import BackboneSettings, check;"
        "print(check(BackboneSettings(backbone='vit', init=sys.argv[1])));"
        "print({'keras', 'tensorflow', 'openvino', 'torch', 'ray'} & sys.modules.keys())"
    )
    said = subprocess.check_output([sys.executable, "-c", script, settings.init], text=True)
    assert said.splitlines() == [
        "ViT-128x3/8 with 4 registers turns crops of 224 pixels, scaled by mean (0.5, 0.5, 0.5) "
        "and SD (0.25, 0.25, 0.25), into 128 features.",
        "set()",
    ]
    assert backbones.describe(settings).pooling == "mean"


def test_every_missing_or_misshapen_weight_is_refused(tmp_path):
    whole = timm_state(layer_scale=True)
    for name, value in whole.items():
        lacking = {other: v for other, v in whole.items() if other != name}
        with pytest.raises(InputError, match=re.escape(f"{name} is missing")):
            backbones.check(settings_for(tmp_path, lacking))
        with pytest.raises(InputError, match=" has shape "):
            backbones.check(settings_for(tmp_path, lacking | {name: value[..., 1:].copy()}))


@pytest.mark.parametrize(
    ("extra", "config", "keys", "message"),
    [
        ({"blocks.0.attn.q_norm.weight": (64,)}, None, {}, "no place for blocks.0.attn.q_norm"),
        ({"norm_pre.weight": (WIDTH,)}, None, {}, "no place for norm_pre.weight"),
        ({"pos_embed": (1, 38, WIDTH)}, None, {}, "pos_embed has shape"),
        ({}, {"num_hidden_layers": 4}, {}, "blocks.3.norm1.weight is missing"),
        ({}, {"hidden_act": "quick_gelu"}, {}, "its activation is quick_gelu"),
        ({}, {"hidden_size": 768, "num_attention_heads": 12}, {}, "is another model's"),
        ({}, {"num_attention_heads": 3}, {}, "how many attention heads"),
        ({}, {"pretrained_cfg": {"mean": [124, 116, 104]}}, {}, "impossible pretrained_cfg"),
        ({}, [1], {}, "is not a JSON object"),
        ({}, None, {"image_size": 225}, "such as 224"),
        ({}, None, {"unfrozen_blocks": 4}, "has only 3 blocks"),
    ],
)
def test_weights_that_would_be_misread_are_refused(tmp_path, extra, config, keys, message):
    state = timm_state() | {name: np.zeros(shape, np.float32) for name, shape in extra.items()}
    with pytest.raises(InputError, match=message):
        backbones.check(settings_for(tmp_path, state, config, **keys))


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b"PK\x03\x04 broken off"])
@pytest.mark.parametrize("name", ["noise.safetensors", "noise.weights.h5", "noise.pth"])
def test_a_file_that_holds_no_weights_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=re.escape(name)):
        backbones.check(BackboneSettings(init=str(tmp_path / name)))


def test_a_pth_file_that_holds_more_than_data_is_refused(tmp_path, torch):
    checkpoint = {"model": timm_state(), "rate": fractions.Fraction(1, 3)}
    path = save_pth(torch, checkpoint, tmp_path / "weights.pth")
    with pytest.raises(InputError, match=r"holds a fractions\.Fraction"):
        backbones.check(BackboneSettings(backbone="vit", init=path))


def test_without_pytorch_a_pth_file_is_told_how_to_convert(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "weights.pth").touch()
    with pytest.raises(InputError, match="convert it to safetensors"):
        backbones.check(BackboneSettings(backbone="vit", init=str(tmp_path / "weights.pth")))


def test_half_precision_weights_are_read(tmp_path, torch):
    import safetensors.torch

    from cvd_ray.backbones.weight_files import open_weights

    path = str(tmp_path / "half.safetensors")
    safetensors.torch.save_file({"w": torch.tensor([1.5, -3], dtype=torch.bfloat16)}, path)
    with open_weights(BackboneSettings(init=path)) as file:
        assert file.read("w").tolist() == [1.5, -3]


def test_imagenet_is_never_downloaded_unless_hugging_face_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    with pytest.raises(InputError, match=r'Set init = "hf:timm/densenet169\.tv_in1k"'):
        backbones.check(BackboneSettings(init="imagenet"))


@pytest.mark.parametrize("failing", ["model.safetensors", "preprocessor_config.json"])
def test_a_download_that_breaks_off_is_explained_and_no_default_taken(
    tmp_path, monkeypatch, failing
):
    from huggingface_hub.errors import HTTPError

    def download(repository, name):
        if name == failing:
            raise HTTPError("the connection was reset")
        return str(tmp_path / name)

    settings_for(tmp_path, timm_state(), {})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    for repository in ("owner/name", "owner/no--such"):
        with pytest.raises(InputError, match=rf"could not fetch {repository} \({failing}"):
            backbones.check(BackboneSettings(backbone="vit", init=f"hf:{repository}"))


def test_the_start_is_known_by_its_content_and_use_wherever_it_lies(tmp_path):
    def fingerprint(folder, state, config=None, **keys):
        return backbones.start_fingerprint(settings_for(tmp_path / folder, state, config, **keys))

    state = timm_state()
    first = fingerprint("a", state)
    assert fingerprint("b", state, unfrozen_blocks=1) == first
    others = [
        fingerprint("c", state | {"norm.bias": -state["norm.bias"]}),
        fingerprint("d", state, {"num_attention_heads": 4}),
        fingerprint("e", state, pooling="mean"),
    ]
    assert len({first, *others}) == 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"backbone": "ViT"}, "Did you mean 'vit'"),
        ({"backbone": "vit"}, "takes its shape from its weights"),
        ({"pooling": "cls"}, "needs a class token"),
        ({"backbone": "densenet-tiny", "init": "imagenet"}, "no ImageNet weights"),
    ],
)
@pytest.mark.parametrize("role", ["development", "external"])
def test_the_check_finds_keys_that_do_not_suit_the_backbone(tmp_path, keys, message, role):
    study = write_study(tmp_path, training={"init": "random"} | keys, cohort={"role": role})
    problems = find_problems(study)
    assert message in " ".join(problems)


def test_a_new_family_is_one_file(tmp_path):
    (tmp_path / "own.py").write_text(
        "from cvd_ray.backbones.families.vit import VisionTransformer\n"
        "class Own(VisionTransformer):\n"
        "    names = ('own',)\n"
    )
    shutil.copytree(Path(backbones.__file__).parents[1], tmp_path / "cvd_ray")
    shutil.move(tmp_path / "own.py", tmp_path / "cvd_ray/backbones/families")
    script = (
        "import sys; from cvd_ray.backbones import BackboneSettings, check;"
        "print(check(BackboneSettings(backbone='own', init=sys.argv[1])))"
    )
    command = [sys.executable, "-c", script, settings_for(tmp_path, timm_state()).init]
    assert "crops of 224 pixels" in subprocess.check_output(command, cwd=tmp_path, text=True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"backbone": "weights.pth"}, "neither a backbone's name"),
        ({"pixel_mean": [0.5] * 3}, "both pixel_mean and pixel_sd"),
        ({"pixel_mean": [124, 116, 104], "pixel_sd": [58, 57, 57]}, "less than or equal to 1"),
        ({"init": "https://example.org/model.pth"}, "neither a known start"),
    ],
)
def test_keys_that_cannot_be_meant_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        BackboneSettings(**keys)


def test_saliency_keeps_to_a_field_that_the_camera_cut_off_but_covers_a_dark_lesion():
    crop = discs(1, 80)[0]
    crop[:10] = crop[-10:] = crop[30:40, 30:40] = 0
    evidence = np.ones((8, 8))
    evidence[0, 4], evidence[1, 0], evidence[3, 3], evidence[4, 4] = 9, 9, 2, -5
    heat = within_field_of_view(evidence, crop)
    assert not heat[[0, -1]].any()
    assert (heat[1, 0], heat[3, 3], heat[4, 4], heat[4, 0]) == (0, 1, 0, 0.5)
