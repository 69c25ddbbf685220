"""Scoring 2048 x 1536 photographs: cvd beside PyTorch and stock Keras, at the same precision.

cvd's rates are whole calls of what `cvd score --manifest` runs, from reading the manifest to
publishing the scores, with its backbone compiled. Each peer runs in a process of its own, and is
timed after a warm-up. Cold runs time whole processes.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import scoring_inputs as inputs
from benchmarks.scoring_peers import SUFFIXES, seconds
from cvd_core.cores import usable_cores
from cvd_core.outputs.model_folder import read_index
from cvd_ray import resources
from cvd_ray.features.cpu_backbone import CpuBackbone
from cvd_ray.features.encoders import Encoder
from cvd_ray.photographs.decoding import decode
from cvd_ray.photographs.preparation import content_hash, prepare
from cvd_ray.runtime import cpu_has_bfloat16
from cvd_ray.scoring.stage import score_manifest

IMAGE_SIZES = {"densenet169": 448, "dinov2-small": 224, "densenet-tiny": 64}


def peer(*arguments: object) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.scoring_peers", *map(str, arguments)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def cold_runs(name: str, folder: Path, precisions: list[str], count: int) -> list[str]:
    manifest, model = inputs.write_manifest(folder / "jpg", ".jpg", count), folder / name

    def ours(precision: str) -> float:
        given = ["--model", model, "--manifest", manifest, "--precision", precision]
        command = [sys.executable, "-m", "cvd_app", "score", *given, "--out"]
        out = folder / f"cold-{name}-{precision}"
        return seconds(partial(subprocess.run, [*command, out], check=True, capture_output=True))

    lines = []
    for precision in precisions:
        stock = seconds(partial(peer, "keras", model, folder, precision, count, "--cold"))
        # Where a trial would not pay, the default is float32.
        cvd = ours("auto" if precision == "float32" else precision)
        lines.append(
            f"cold, {count} JPEG, {precision}: cvd {cvd:.1f} s, stock Keras {stock:.1f} s, "
            f"{stock / cvd:.2f}x"
        )
    return lines


def our_rates(name: str, folder: Path, precision: str, count: int) -> dict[str, float]:
    def run(suffix: str, photographs: int) -> float:
        listed = inputs.write_manifest(folder / suffix[1:], suffix, photographs)
        with tempfile.TemporaryDirectory(dir=folder) as out:
            work = partial(score_manifest, str(folder / name), listed, out, precision)
            return photographs / seconds(work)

    run(".jpg", 8 * usable_cores())
    return {suffix: run(suffix, count) for suffix in SUFFIXES}


def core_milliseconds(step: Callable[..., object], items: list) -> float:
    def once() -> float:
        started = time.process_time()
        deque(map(step, items), maxlen=0)
        return time.process_time() - started

    return 1000 * min(once() for _ in range(3)) / len(items)


def profile(name: str, folder: Path, precision: str, rates: dict[str, float]) -> list[str]:
    """What one core spends on each step alone, and what share of the whole that leaves."""
    encoder = Encoder.of(str(folder / name), read_index(str(folder / name)))
    files = {s: [(folder / s[1:] / f"{n}{s}").read_bytes() for n in range(4)] for s in SUFFIXES}
    crops = [prepare(data, encoder.image_size)[None] for data in files[".jpg"]]
    backbone = core_milliseconds(CpuBackbone(encoder.folder, precision).encode, crops)
    limit = peer("limit", name, encoder.image_size, precision)["seconds"] * 1000
    lines = [f"  backbone {backbone:.1f} ms, {limit / backbone:.0%} of the matrix-multiply rate"]
    for suffix in SUFFIXES:
        whole = 1000 * usable_cores() / rates[suffix]
        decoding = core_milliseconds(decode, files[suffix])
        cropping = core_milliseconds(partial(prepare, size=encoder.image_size), files[suffix])
        lines.append(
            f"  {suffix}: {whole:.1f} ms in all, decoding {decoding:.1f}, the rest "
            f"{1 - (backbone + decoding) / whole:.0%} (field, grade and crop "
            f"{cropping - decoding:.1f}, hash {core_milliseconds(content_hash, files[suffix]):.1f})"
        )
    return lines


def compare(name: str, folder: Path, precision: str, count: int, peer_count: int) -> list[str]:
    peers = {
        "PyTorch": peer("torch", name, folder, precision, peer_count, IMAGE_SIZES[name]),
        "stock Keras": peer("keras", folder / name, folder, precision, peer_count),
    }
    ours = our_rates(name, folder, precision, count)
    lines = [
        f"{precision} {suffix}, photographs a second: cvd {ours[suffix]:.1f}"
        + "".join(
            f", {title} {rates[suffix]:.1f} ({ours[suffix] / rates[suffix]:.2f}x)"
            for title, rates in peers.items()
        )
        for suffix in SUFFIXES
    ]
    return lines + profile(name, folder, precision, ours)


def main() -> None:
    native = ["float32", "bfloat16"] if cpu_has_bfloat16() else ["float32"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--backbones", nargs="+", default=list(IMAGE_SIZES)[:2], choices=IMAGE_SIZES
    )
    parser.add_argument("--precisions", nargs="+", default=native)
    parser.add_argument("--photographs", type=int, default=400, help="for cvd's rates; 0 for none")
    parser.add_argument("--peer-photographs", type=int, default=80)
    parser.add_argument("--cold", type=int, default=200, help="for the first backbone; 0 for none")
    parser.add_argument("--ray", action="store_true", help="take cvd's rates on Ray, however few")
    options = parser.parse_args()
    if options.ray:
        resources.SMALL_JOB_SECONDS = -1
    most = max(options.photographs, options.peer_photographs, options.cold, 8 * usable_cores())
    with tempfile.TemporaryDirectory() as scratch:
        folder, originals = Path(scratch), inputs.pictures(2048, 1536)
        for suffix in SUFFIXES:
            inputs.write_photographs(folder / suffix[1:], originals, suffix, most)
        for name in options.backbones:
            inputs.write_model(folder / name, name, IMAGE_SIZES[name])
            lines = [f"{name} at {IMAGE_SIZES[name]} px, {usable_cores()} cores"]
            if options.cold and name == options.backbones[0]:
                lines += cold_runs(name, folder, options.precisions, options.cold)
            for precision in options.precisions if options.photographs else ():
                counts = options.photographs, options.peer_photographs
                lines += compare(name, folder, precision, *counts)
            print("\n".join(lines), flush=True)


if __name__ == "__main__":
    main()
