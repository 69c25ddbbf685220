"""What cvd is measured against: the networks in PyTorch, and the CPU's own limit.

The recipes are those of PyTorch's tuning guide: `channels_last`, `inference_mode`, a DataLoader
with worker processes, autocast for bfloat16, and an allocator that keeps its memory. Nothing here
imports TensorFlow.
"""

import argparse
import ctypes
import os
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import nn

from cvd_core.privacy import keep_libraries_offline

DINOV2 = "facebook/dinov2-small"
_DENSENETS = {
    "densenet169": ((6, 12, 32, 32), 32),
    "densenet121": ((6, 12, 24, 16), 32),
    "densenet-tiny": ((1, 2, 2, 1), 12),
}
_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_SD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def _unit(fed: int, made: int, side: int) -> list[nn.Module]:
    convolution = nn.Conv2d(fed, made, side, padding=side // 2, bias=False)
    return [nn.BatchNorm2d(fed), nn.ReLU(inplace=True), convolution]


class DenseBlock(nn.Module):
    """Each layer joins the list of earlier maps, as torchvision's does."""

    def __init__(self, width: int, depth: int, growth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(*_unit(width + n * growth, 4 * growth, 1), *_unit(4 * growth, growth, 3))
            for n in range(depth)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        maps = [x]
        for layer in self.layers:
            maps.append(layer(torch.cat(maps, 1)))
        return torch.cat(maps, 1)


def densenet(name: str) -> tuple[nn.Module, int]:
    blocks, growth = _DENSENETS[name]
    width = 2 * growth
    parts = [nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)]
    parts += [nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for number, depth in enumerate(blocks, start=1):
        parts.append(DenseBlock(width, depth, growth))
        width += depth * growth
        if number < len(blocks):
            parts += [*_unit(width, width // 2, 1), nn.AvgPool2d(2)]
            width //= 2
    parts += [nn.BatchNorm2d(width), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*parts), width


class Dinov2(nn.Module):
    """transformers' model, with its positions interpolated once rather than for every batch."""

    def __init__(self, size: int) -> None:
        from transformers import AutoModel

        super().__init__()
        self.network = AutoModel.from_pretrained(DINOV2, attn_implementation="sdpa")
        embeddings = self.network.embeddings
        tokens = torch.empty(1, 1 + (size // 14) ** 2, self.network.config.hidden_size)
        positions = embeddings.interpolate_pos_encoding(tokens, size, size).detach()
        embeddings.position_embeddings = nn.Parameter(positions)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network(pixels).pooler_output


class Network(nn.Module):
    """A backbone under the paper's head, which gives logits [n, passes]."""

    def __init__(self, name: str, size: int) -> None:
        super().__init__()
        self.backbone, width = (Dinov2(size), 384) if name == "dinov2-small" else densenet(name)
        self.first = nn.Sequential(nn.Linear(width, 128), nn.ReLU())
        layers: list[nn.Module] = []
        for fed, made in ((128, 64), (64, 64), (64, 32)):
            layers += [nn.Linear(fed, made), nn.ReLU(), nn.Dropout(0.3)]
        self.sampled = nn.Sequential(*layers, nn.Linear(32, 1))
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: torch.Tensor, passes: int = 1) -> torch.Tensor:
        shared = self.first(self.backbone(pixels.contiguous(memory_format=torch.channels_last)))
        return self.sampled(shared[:, None].expand(-1, passes, -1))[..., 0].float()


class Photographs(torch.utils.data.Dataset):
    """The central square of each file, resized by Pillow. JPEG is decoded at a reduced scale."""

    def __init__(self, paths: Sequence[str], size: int) -> None:
        self.paths, self.size = paths, size

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> torch.Tensor:
        with Image.open(self.paths[number]) as image:
            image.draft("RGB", (self.size, self.size))
            side = min(image.size)
            left, top = (image.width - side) // 2, (image.height - side) // 2
            box = (left, top, left + side, top + side)
            crop = image.convert("RGB").resize((self.size,) * 2, Image.Resampling.BILINEAR, box)
        return (torch.from_numpy(np.array(crop)).permute(2, 0, 1) / 255 - _MEAN) / _SD


def _keep_freed_memory() -> None:
    """By default glibc hands large tensors back to the system, and each step faults them in."""
    trim_threshold, mmap_max = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(mmap_max, 0)
    mallopt(trim_threshold, -1)


def _autocast(precision: str) -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16")


def scorer(
    name: str, size: int, precision: str = "float32", batch: int = 4, passes: int = 100
) -> Callable[[Sequence[str]], np.ndarray]:
    """A function from files to their mean MC dropout scores, with the backbone run once each."""
    _keep_freed_memory()
    network = Network(name, size).eval()
    network.sampled.train()

    def score(paths: Sequence[str]) -> np.ndarray:
        workers = len(os.sched_getaffinity(0))
        loader = torch.utils.data.DataLoader(Photographs(paths, size), batch, num_workers=workers)
        with torch.inference_mode(), _autocast(precision):
            return torch.cat([network(x, passes).sigmoid().mean(1) for x in loader]).numpy()

    return score


def training_step(
    name: str, size: int, precision: str = "float32", batch: int = 4
) -> Callable[[], float]:
    """A function that takes one step on a batch held in memory, and returns its loss."""
    _keep_freed_memory()
    network = Network(name, size).train()
    kind = torch.optim.AdamW if name == "dinov2-small" else torch.optim.SGD
    optimizer = kind(network.parameters(), 1e-4, fused=True)
    pixels, labels = torch.randn(batch, 3, size, size), torch.arange(batch)[:, None] % 2.0

    def step() -> float:
        optimizer.zero_grad()
        with _autocast(precision):
            logits = network(pixels)
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def multiply_adds(name: str, size: int) -> int:
    """The multiply-adds of one photograph, as the backbone is published."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    backbone = Network(name, size).backbone.eval()
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        backbone(torch.zeros(1, 3, size, size))
    return counter.get_total_flops() // 2


def matrix_multiply_rate(precision: str = "float32", side: int = 1024) -> float:
    """The most multiply-adds a second that one core reaches, in PyTorch, NumPy or OpenVINO."""
    keep_libraries_offline()
    import openvino.opset13 as ops
    from openvino import Core, Model
    from threadpoolctl import threadpool_limits

    values = np.random.default_rng(0).normal(size=(side, side)).astype(np.float32)
    rows = ops.parameter(values.shape, np.float32)
    hint = {"float32": "f32", "bfloat16": "bf16"}[precision]
    settings = {"INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": 1}
    product = Model([ops.matmul(rows, ops.constant(values), False, True)], [rows])
    request = Core().compile_model(product, "CPU", settings).create_infer_request()
    tensor = torch.from_numpy(values).to(getattr(torch, precision))
    products = [
        partial(request.infer, [values], share_inputs=True, share_outputs=True),
        partial(nn.functional.linear, tensor, tensor),
    ]
    if precision == "float32":
        products.append(partial(np.matmul, values, values))
    threads = torch.get_num_threads()
    with threadpool_limits(1):
        torch.set_num_threads(1)
        least = min(_seconds(product) for product in products for _ in range(20))
    torch.set_num_threads(threads)
    return side**3 / least


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the matrix-multiply rate of one core.")
    parser.add_argument("--precision", nargs="+", default=["float32"])
    for precision in parser.parse_args().precision:
        print(f"{precision}: {matrix_multiply_rate(precision) / 1e9:.0f} GMAC/s a core")


if __name__ == "__main__":
    main()
