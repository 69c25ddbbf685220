"""Backbone weights from elsewhere: Hugging Face, safetensors files and Keras' own .h5 files."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import keras
import numpy as np
from safetensors import SafetensorError, safe_open

from cvd_core import progress, storage
from cvd_core.errors import InputError
from cvd_core.outputs.model_folder import Exposure
from cvd_core.settings.training import HUB_PREFIX
from cvd_ray.networks.definition import assign, backbone_variables

_HUB_FILE = "model.safetensors"
_TORCH_LAYERS: dict[str, Callable[..., str]] = {
    r"conv1_conv": lambda: "conv0",
    r"conv1_bn": lambda: "norm0",
    r"bn": lambda: "norm5",
    r"pool(\d)_conv": lambda stage: f"transition{stage - 1}.conv",
    r"pool(\d)_bn": lambda stage: f"transition{stage - 1}.norm",
    r"conv(\d)_block(\d+)_(\d)_conv": lambda s, b, n: f"denseblock{s - 1}.denselayer{b}.conv{n}",
    r"conv(\d)_block(\d+)_(\d)_bn": lambda s, b, n: f"denseblock{s - 1}.denselayer{b}.norm{n + 1}",
}
_TORCH_WEIGHTS = {
    "kernel": "weight",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def load_pretrained(backbone: keras.Model, name: str, init: str) -> tuple[Exposure, ...]:
    """Give the backbone called `name` the weights that `init` stands for.

    Returns the cohorts that they have seen, if they are one of our own models'.
    """
    if init == "imagenet":
        return _load(backbone, name, _from_hub(f"timm/{name}.tv_in1k", may_download=False), init)
    if init.startswith(HUB_PREFIX):
        path = _from_hub(init.removeprefix(HUB_PREFIX), may_download=True)
        return _load(backbone, name, path, init)
    with storage.local_copy(init) as path:
        return _load(backbone, name, path, init)


def _from_hub(repository: str, *, may_download: bool) -> Path:
    import huggingface_hub
    from huggingface_hub.errors import HFValidationError

    with suppress(HFValidationError):  # a name that cannot be a repository's is reported below
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, _HUB_FILE), str):
            return Path(cached)
    by_hand = f"download its {_HUB_FILE} elsewhere and set init to that file"
    if not may_download:
        raise InputError(
            f"training.init: {repository} is not in this machine's Hugging Face cache. "
            f'Set init = "{HUB_PREFIX}{repository}" to fetch it, or {by_hand}.'
        )
    try:
        with progress.task(f"Downloading {repository} from Hugging Face"):
            return Path(huggingface_hub.hf_hub_download(repository, _HUB_FILE))
    except Exception as error:  # its HTTP and Xet clients' own errors pass through it
        raise InputError(
            f"training.init: could not fetch {repository} ({type(error).__name__}). "
            f"Check the name, or {by_hand}."
        ) from None


def _load(backbone: keras.Model, name: str, path: Path, init: str) -> tuple[Exposure, ...]:
    try:
        if init.endswith(".h5"):
            backbone.load_weights(path)
            return ()
        return _load_safetensors(backbone, path)
    except (SafetensorError, OSError, ValueError, KeyError, TypeError):
        raise InputError(f"training.init: {init} does not hold the weights of a {name}.") from None


def _load_safetensors(backbone: keras.Model, path: Path) -> tuple[Exposure, ...]:
    variables = backbone_variables(backbone)
    with safe_open(path, "numpy") as file:
        if variables.keys() <= set(file.keys()):
            assign(variables, {name: file.get_tensor(name) for name in variables})
        else:
            theirs = {name: file.get_tensor(_torch_name(name)) for name in variables}
            assign(variables, {name: _channels_last(value) for name, value in theirs.items()})
        seen = json.loads((file.metadata() or {}).get("trained_on", "[]"))
    return tuple(map(Exposure.model_validate, seen))


def _torch_name(name: str) -> str:
    """What torchvision and timm call one of our weights."""
    _, layer, weight = name.split("/")
    for pattern, rename in _TORCH_LAYERS.items():
        if match := re.fullmatch(pattern, layer):
            return f"features.{rename(*map(int, match.groups()))}.{_TORCH_WEIGHTS[weight]}"
    raise KeyError(name)


def _channels_last(weight: np.ndarray) -> np.ndarray:
    return weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight
