"""A vision transformer's checkpoint, in timm's, DINOv2's, transformers' or cvd's names."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, PositiveFloat, PositiveInt

from cvd_core.errors import InputError
from cvd_core.settings.backbones import PixelMean, PixelSd
from cvd_ray.backbones.weight_files import WeightFile

_TITLE = "vision transformer"

# Applied in turn, these give timm's name. transformers keeps query, key and value apart.
_RENAMES = {
    r"^embedding/": "",
    r"/": ".",
    r"^embeddings\.": "",
    r"^patch_embeddings\.projection": "patch_embed.proj",
    r"^position_embeddings": "pos_embed",
    r"^register_tokens": "reg_token",
    r"^layernorm\.": "norm.",
    r"^encoder\.layer\.": "blocks.",
    r"^blocks\.\d+\.(\d+)\.": r"blocks.\1.",  # DINOv2's training code groups its blocks
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.attention\.": "attn.",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense|mlp\.w12": "mlp.fc1",
    r"output\.dense|mlp\.w3": "mlp.fc2",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}
_PROJECTIONS = ("query", "key", "value")
# What pretraining or a classifier added. Any other stray weight is part of another architecture.
_NOT_NEEDED = re.compile(r"mask_token|decoder|classifier|pooler|pre_logits|(\w+_)?head\b")
# The common sizes whose heads are not 64 wide.
_HEADS = {1280: 16, 1408: 16}


class Shape(NamedTuple):
    width: int
    depth: int
    heads: int
    hidden: int
    """The width within a block's MLP."""
    patch: int
    registers: int
    layer_scale: bool
    epsilon: float
    """LayerNorm's."""

    def layers(self, image_size: int) -> dict[str, dict[str, tuple[int, ...]]]:
        """The shape of each weight of each layer."""
        width = self.width
        embedding: dict[str, tuple[int, ...]] = {
            "patch_embed.proj.weight": (width, 3, self.patch, self.patch),
            "patch_embed.proj.bias": (width,),
            "cls_token": (1, 1, width),
            "pos_embed": (1, (image_size // self.patch) ** 2, width),
        }
        if self.registers:
            embedding["reg_token"] = (1, self.registers, width)
        block: dict[str, tuple[int, ...]] = {}
        for name, size in {
            "norm1": (width,),
            "attn.qkv": (3 * width, width),
            "attn.proj": (width, width),
            "norm2": (width,),
            "mlp.fc1": (self.hidden, width),
            "mlp.fc2": (width, self.hidden),
        }.items():
            block |= {f"{name}.weight": size, f"{name}.bias": size[:1]}
        if self.layer_scale:
            block |= {"ls1.gamma": (width,), "ls2.gamma": (width,)}
        blocks = {f"blocks.{number}": block for number in range(self.depth)}
        return {"embedding": embedding, **blocks, "norm": {"weight": (width,), "bias": (width,)}}


class _Scaling(BaseModel):
    """transformers' preprocessor_config.json, or timm's `pretrained_cfg`."""

    mean: PixelMean | None = Field(None, validation_alias=AliasChoices("image_mean", "mean"))
    sd: PixelSd | None = Field(None, validation_alias=AliasChoices("image_std", "std"))
    do_normalize: bool = True


class _Config(BaseModel):
    """transformers' or timm's config.json."""

    width: int | None = Field(None, validation_alias=AliasChoices("hidden_size", "num_features"))
    num_hidden_layers: PositiveInt = 1
    num_attention_heads: PositiveInt | None = None
    layer_norm_eps: PositiveFloat = 1e-6
    hidden_act: str = "gelu"
    global_pool: str | None = None
    pretrained_cfg: _Scaling | None = None


class Checkpoint:
    def __init__(self, file: WeightFile) -> None:
        self._names = _timm_names(file)
        self._file = file.renamed(self._names)
        self._config = _Config() if file.spec else file.beside("config.json", _Config)

    def shape(self) -> Shape:
        """The architecture, once every weight is known to fit it."""
        shape = self._guess_shape()
        wanted = {
            name: (size[0] // len(names), *size[1:])
            for _, names, size in self._sources(shape, shape.patch * self._grid())
            for name in names
        }
        wanted["pos_embed"] = (1, self._grid() ** 2 + self._class_positions(), shape.width)
        self._file.require(wanted, _TITLE)
        for name in sorted(self._names.keys() - wanted.keys()):
            if not _NOT_NEEDED.match(name):
                raise self._file.misfit(_TITLE, f"cvd's has no place for {self._names[name]}")
        return shape

    def usage(self) -> dict[str, Any]:
        """The pooling and pixel scaling that the weights' authors used, as far as they say."""
        if saved := self._file.spec:
            return saved.model_dump(include={"pooling", "pixel_mean", "pixel_sd"})
        pooling = {"pooling": "mean" if self._config.global_pool == "avg" else "cls"}
        timms = self._config.pretrained_cfg
        scaling = timms or self._file.beside("preprocessor_config.json", _Scaling)
        mean, sd = (scaling.mean, scaling.sd) if scaling.do_normalize else ((0, 0, 0), (1, 1, 1))
        return {**pooling, "pixel_mean": mean, "pixel_sd": sd} if mean and sd else pooling

    def weights(self, shape: Shape, image_size: int) -> Iterator[tuple[str, np.ndarray]]:
        """Each of our variables' names and values, with positions for crops of this size."""
        positions = self._file.read("pos_embed")
        first = self._class_positions()
        for ours, names, _ in self._sources(shape, image_size):
            value = np.concatenate([self._file.read(name) for name in names])
            if names == ["cls_token"] and first:
                value = value + positions[:, :1]
            elif names == ["pos_embed"]:
                grid = positions[0, first:].reshape(self._grid(), self._grid(), -1)
                # DINOv2's authors turned antialiasing on for their models with registers.
                resized = _resize(grid, image_size // shape.patch, antialias=shape.registers > 0)
                value = resized.reshape(1, -1, shape.width)
            yield ours, value

    def _sources(
        self, shape: Shape, image_size: int
    ) -> Iterator[tuple[str, list[str], tuple[int, ...]]]:
        """Each variable's name, the file's weights that are stacked to make it, and its shape."""
        apart = any(".attn.query." in name for name in self._names)
        for layer, weights in shape.layers(image_size).items():
            for weight, size in weights.items():
                names = [weight if layer == "embedding" else f"{layer}.{weight}"]
                if apart and ".qkv." in weight:
                    names = [names[0].replace("qkv", part) for part in _PROJECTIONS]
                yield f"backbone/{layer}/{weight}", names, size

    def _guess_shape(self) -> Shape:
        width, _, patch, _ = self._size("patch_embed.proj.weight", 4)
        self._check_config(width)
        numbers = [int(m[1]) for name in self._names if (m := re.match(r"blocks\.(\d+)\.", name))]
        saved = self._file.spec.shape if self._file.spec else {}
        heads = saved.get("heads") or self._config.num_attention_heads
        if width % (heads or 64):
            raise InputError(
                f"training.init: the weights in {self._file.init} do not tell how many attention "
                'heads they have. Put a config.json with "num_attention_heads" beside the file.'
            )
        return Shape(
            width=width,
            depth=max([*numbers, self._config.num_hidden_layers - 1]) + 1,
            heads=heads or _HEADS.get(width, width // 64),
            hidden=self._size("blocks.0.mlp.fc2.weight", 2)[1],
            patch=patch,
            registers=self._size("reg_token", 3)[1] if "reg_token" in self._names else 0,
            layer_scale=any(".ls1." in name for name in self._names),
            epsilon=saved.get("epsilon") or self._config.layer_norm_eps,
        )

    def _check_config(self, width: int) -> None:
        if self._config.width not in (None, width):
            raise InputError(
                f"training.init: the config.json beside {self._file.init} is another model's, "
                f"as these weights are {width} wide. Give them a folder of their own."
            )
        if (activation := self._config.hidden_act) != "gelu":
            raise self._file.misfit(_TITLE, f"its activation is {activation}, and cvd's is gelu")

    def _size(self, name: str, axes: int) -> tuple[int, ...]:
        if len(size := self._file.shapes.get(name, ())) != axes:
            fault = f"has shape {list(size)}" if name in self._names else "is missing"
            raise self._file.misfit(_TITLE, f"{name} {fault}")
        return size

    def _grid(self) -> int:
        return math.isqrt(self._size("pos_embed", 3)[1])

    def _class_positions(self) -> int:
        """1 if the class token has a position; timm folds it in where there are registers."""
        return min(1, self._size("pos_embed", 3)[1] - self._grid() ** 2)


def _timm_names(file: WeightFile) -> dict[str, str]:
    """timm's name to the file's, for each weight that shares the class token's prefix."""
    ends = (re.fullmatch(r"(.*?)(embeddings\.|embedding/)?cls_token", n) for n in file.shapes)
    prefixes = [match[1] for match in ends if match]
    if not prefixes:
        raise file.misfit(_TITLE, "cls_token is missing")
    prefix = next((each for each in prefixes if "teacher" in each), prefixes[0])
    names = {}
    for theirs in file.shapes:
        if theirs.startswith(prefix):
            name = theirs.removeprefix(prefix)
            for pattern, replacement in _RENAMES.items():
                name = re.sub(pattern, replacement, name)
            names[name] = theirs
    return names


def _resize(grid: np.ndarray, side: int, *, antialias: bool) -> np.ndarray:
    """PyTorch's bicubic interpolation, which is Pillow's with antialiasing and OpenCV's without."""
    import cv2
    from PIL import Image

    def resize(plane: np.ndarray) -> np.ndarray:
        if antialias:
            return np.asarray(Image.fromarray(plane).resize((side, side), Image.Resampling.BICUBIC))
        return cv2.resize(plane, (side, side), interpolation=cv2.INTER_CUBIC)

    return np.stack([resize(plane) for plane in grid.transpose(2, 0, 1).copy()], axis=-1)
