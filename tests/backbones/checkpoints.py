"""Small transformers written in the layouts of published checkpoints."""

import argparse

import numpy as np

WIDTH, DEPTH, PATCH, GRID = 128, 3, 8, 6


def timm_state(*, layer_scale=False, registers=0, class_position=True):
    shapes = {
        "cls_token": (1, 1, WIDTH),
        "pos_embed": (1, GRID**2 + class_position, WIDTH),
        "patch_embed.proj.weight": (WIDTH, 3, PATCH, PATCH),
        "patch_embed.proj.bias": (WIDTH,),
        "norm.weight": (WIDTH,),
        "norm.bias": (WIDTH,),
    }
    if registers:
        shapes["reg_token"] = (1, registers, WIDTH)
    layers = {"norm1": (WIDTH,), "attn.qkv": (3 * WIDTH, WIDTH), "attn.proj": (WIDTH, WIDTH)}
    layers |= {"norm2": (WIDTH,), "mlp.fc1": (4 * WIDTH, WIDTH), "mlp.fc2": (WIDTH, 4 * WIDTH)}
    for block in range(DEPTH):
        for layer, shape in layers.items():
            shapes[f"blocks.{block}.{layer}.weight"] = shape
            shapes[f"blocks.{block}.{layer}.bias"] = shape[:1]
        if layer_scale:
            shapes |= {f"blocks.{block}.ls{n}.gamma": (WIDTH,) for n in (1, 2)}
    random = np.random.default_rng(0)
    return {
        name: random.normal(0, 0.1 if len(shape) in (2, 4) else 0.7, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def retfound_mae(state):
    decoder = {"mask_token": np.ones((1, 1, 64)), "decoder_blocks.0.norm1.weight": np.ones(64)}
    extras = {"optimizer": {"state": {}}, "epoch": 799, "args": argparse.Namespace(lr=1e-3)}
    return {"model": state | decoder} | extras


def retfound_dinov2(state):
    """As DINOv2's training code saves it: blocks in groups, beside heads and a student."""
    teacher = {"backbone.mask_token": np.ones((1, WIDTH)), "dino_head.mlp.0.bias": np.ones(8)}
    for name, value in state.items():
        name = name.replace("mlp.fc1", "mlp.w12").replace("mlp.fc2", "mlp.w3")
        if name.startswith("blocks."):
            name = name.replace("blocks.", f"blocks.{int(name.split('.')[1]) // 2}.")
        teacher["backbone." + name.replace("reg_token", "register_tokens")] = value
    return {"student": {name: 2 * value for name, value in teacher.items()}, "teacher": teacher}


def visionfm(state):
    return {"teacher": {f"module.backbone.{name}": value for name, value in state.items()}}


def save_pth(torch, checkpoint, path):
    def tensors(value):
        if isinstance(value, dict):
            return {key: tensors(item) for key, item in value.items()}
        return torch.from_numpy(value) if isinstance(value, np.ndarray) else value

    torch.save(tensors(checkpoint), path)
    return str(path)


def reference_tokens(torch, state, pixels):
    """The final tokens of scaled pixels [n, size, size, 3], by PyTorch's own layers."""
    functional = torch.nn.functional
    w = {name: torch.from_numpy(value).double() for name, value in state.items()}

    def pair(name):
        return w[f"{name}.weight"], w[f"{name}.bias"]

    def norm(x, name):
        return functional.layer_norm(x, (WIDTH,), *pair(name), 1e-6)

    x = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    x = functional.conv2d(x, *pair("patch_embed.proj"), PATCH)
    grid = w["pos_embed"][:, -(GRID**2) :].reshape(1, GRID, GRID, WIDTH).permute(0, 3, 1, 2)
    x = x + functional.interpolate(grid, x.shape[2:], mode="bicubic", antialias="reg_token" in w)
    first = w["cls_token"] + w["pos_embed"][:, : -(GRID**2)].sum(1, keepdim=True)
    leading = [t.expand(len(x), -1, -1) for t in (first, w.get("reg_token")) if t is not None]
    x = torch.cat([*leading, x.flatten(2).mT], 1)
    for block in (f"blocks.{number}" for number in range(DEPTH)):
        attention = torch.nn.MultiheadAttention(WIDTH, WIDTH // 64, batch_first=True).double()
        names = ("in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias")
        values = (*pair(f"{block}.attn.qkv"), *pair(f"{block}.attn.proj"))
        attention.load_state_dict(dict(zip(names, values, strict=True)))
        x = x + w.get(f"{block}.ls1.gamma", 1) * attention(*[norm(x, f"{block}.norm1")] * 3)[0]
        hidden = functional.linear(norm(x, f"{block}.norm2"), *pair(f"{block}.mlp.fc1"))
        output = functional.linear(functional.gelu(hidden), *pair(f"{block}.mlp.fc2"))
        x = x + w.get(f"{block}.ls2.gamma", 1) * output
    return norm(x, "norm").detach().numpy()
