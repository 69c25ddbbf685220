"""Rate and memory of `cvd score` on 20,000 and 200,000 small photographs, with a tiny backbone."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import scoring_inputs as inputs
from cvd_ray.features.encoding import FEW_PHOTOGRAPHS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="200 and 2,000 photographs")
    parser.add_argument("--model", help="a multimodal model folder to time instead of a new one")
    options = parser.parse_args()
    counts = (200, 2000) if options.quick else (20_000, 200_000)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        inputs.write_photographs(folder / "jpg", inputs.pictures(96, 72), ".jpg", counts[-1])
        model = options.model or inputs.write_model(folder / "model", "densenet-tiny", 32)
        (start_up, _), *runs = (
            inputs.run_command(
                model, inputs.write_manifest(folder / "jpg", ".jpg", n), folder / str(n), "float32"
            )
            for n in (2 * FEW_PHOTOGRAPHS, *counts)
        )
    print(f"start-up: {start_up:.1f} s")
    for count, (seconds, peak) in zip(counts, runs, strict=True):
        rate = count / (seconds - start_up)
        print(f"{count:,}: {seconds:.1f} s, {rate:.0f} a second after start-up, {peak:.2f} GB")


if __name__ == "__main__":
    main()
