"""Reruns every benchmark, each in a process of its own: `python -m benchmarks [NAME ...]`."""

import subprocess
import sys

NAMES = (
    "cohort",
    "cohort_wide",
    "statistics",
    "horizon",
    "horizon_coverage",
    "scoring",
    "scoring_precision",
    "scoring_scale",
    "training",
    "training_real",
    "models",
    "models_speed",
    "shapley",
    "commands",
)

failed = []
for name in sys.argv[1:] or NAMES:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
