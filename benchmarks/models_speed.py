"""A whole study on stored features, beside a PyTorch script that fits the same networks.

Each outcome has three networks of incident risk: on the photograph, on covariates and on both. Each
is fitted to the development split and in five folds, and every fold is scored with 100 passes. The
script has cvd's layers, loss, batch size, optimiser, early stopping and folds, and fits one network
after another on all cores. It starts from arrays in memory and stores nothing, while cvd starts
from its cohort table and feature store. The study has no regression, so lifelines (censoring
weights) and scikit-learn (log loss) only judge both sides' risks, outside the timings.

Needs PyTorch, and facebook/dinov2-small in the Hugging Face cache.
"""

import argparse
import copy
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from benchmarks.models import FROZEN, WIDTH
from cvd_core import progress, tables
from cvd_core.outputs.model_folder import read_index
from cvd_core.outputs.model_index import CLINICAL_WIDTHS, DROPOUT, FUSION_WIDTHS, ModelIndex
from cvd_core.targets.target import NUMPY_OPS
from cvd_ray.training.curves import best_epoch, has_stalled
from cvd_ray.training.stage import train_models
from tests.training import hazards, studies

COVARIATES = ["age", "sex", "sbp_mmhg", "cholesterol_mmol_l", "hdl_mmol_l", "diabetes"]
NETWORKS = {"image": ["photograph"], "clinical": COVARIATES, "both": ["photograph", *COVARIATES]}
LATENT, FOLDS, PASSES = 64, 5, 100


def simulate(count: int, outcomes: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """Correlated features that show age, and something of each outcome's own, not all linearly."""
    random, rows = np.random.default_rng(0), hazards.followed(count)
    latent = random.standard_normal((count, LATENT), np.float32)
    for name in outcomes:
        linear, bent = (latent @ random.normal(size=(LATENT, 2)) / np.sqrt(LATENT)).T
        own = hazards.followed(count, extra=0.5 * linear + 0.2 * np.abs(bent) - 0.3)
        rows = rows.assign(**{f"{name}_{c}": own[c] for c in ("label", "time_years", "event")})
    rows = rows.assign(**{c: rows[f"{outcomes[0]}_{c}"] for c in ("time_years", "event")})
    shown = np.column_stack([latent, (rows["age"] - 52) / 7]).astype(np.float32)
    loadings = random.normal(size=(LATENT + 1, WIDTH)) * random.uniform(0.02, 0.3, (LATENT + 1, 1))
    noise = random.standard_normal((count, WIDTH), np.float32)
    return rows, shown @ loadings.astype(np.float32) + noise


def of_outcome(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    return pd.DataFrame({column: rows[f"{name}_{column}"] for column in ("time_years", "event")})


def script_fit(
    index: ModelIndex, inputs: list, labels, learnt: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """Fit one network in PyTorch, and return the held rows' mean risks."""
    import torch
    from torch import nn

    def stack(width: int, widths: tuple[int, ...], dropout: float = 0) -> nn.Sequential:
        layers = []
        for depth, (fed, made) in enumerate(zip((width, *widths), widths, strict=False)):
            layers += [
                nn.Linear(fed, made),
                nn.ReLU(),
                *[nn.Dropout(dropout)] * bool(depth and dropout),
            ]
        return nn.Sequential(*layers)

    recipe, outputs = index.recipe, index.target.output_count
    features, covariates = inputs
    clinical = stack(covariates.shape[1], CLINICAL_WIDTHS if index.covariates else ())
    fused = WIDTH * index.uses_photograph + CLINICAL_WIDTHS[-1] * bool(index.covariates)
    fusion = stack(fused, FUSION_WIDTHS, DROPOUT).append(nn.Linear(FUSION_WIDTHS[-1], outputs))
    fusion[-1].bias.data = torch.tensor(index.target.null_outputs(labels[learnt].numpy())).float()
    network = nn.ModuleList([clinical, fusion])
    once, sampled = fusion[:4], fusion[4:]

    def trunk(rows):
        parts = [features[rows]] if index.uses_photograph else []
        parts += [clinical(covariates[rows])] if index.covariates else []
        return once(torch.cat(parts, 1) if len(parts) > 1 else parts[0])

    def loss(rows):
        logs, (events, at_risk) = sampled(trunk(rows)), labels[rows].split(outputs, 1)
        return (at_risk * logs.exp() - events * logs).sum(1).mean()

    order = torch.from_numpy(learnt)[torch.randperm(len(learnt))]
    cut = int(recipe.validation_fraction * len(order))
    validation, training = order[:cut], order[cut:]
    optimizer = torch.optim.AdamW(
        network.parameters(), 0.001, weight_decay=recipe.weight_decay, fused=True
    )
    curves, best = [], None
    for epoch in range(1, recipe.epochs + 1):
        network.train()
        for batch in training[torch.randperm(len(training))].split(recipe.batch_size):
            optimizer.zero_grad()
            loss(batch).backward()
            optimizer.step()
        network.eval()
        with torch.no_grad():
            curves.append({"epoch": epoch, "validation_loss": float(loss(validation))})
        if best_epoch(curves) == epoch:
            best = copy.deepcopy(network.state_dict())
        if has_stalled(curves, recipe.patience, recipe.tolerance):
            break
    network.load_state_dict(best)
    risks = [np.empty(0)]
    with torch.no_grad():
        masks = [
            (torch.rand(PASSES, units) > DROPOUT) / (1 - DROPOUT) for units in FUSION_WIDTHS[1:]
        ]
        for rows in torch.from_numpy(held).split(64) if len(held) else ():
            x = trunk(rows)[:, None] * masks[0]
            for linear, mask in zip((fusion[5], fusion[8]), masks[1:], strict=True):
                x = linear(x).relu_().mul_(mask)
            risks.append(index.target.score(NUMPY_OPS, fusion[-1](x).numpy()).mean(axis=1))
    return np.concatenate(risks)


def import_pytorch() -> None:
    """Not timed, since storing the features has already imported TensorFlow for cvd."""
    import torch

    # The first optimiser imports much of it.
    torch.optim.AdamW([torch.zeros(1)])


def script(
    rows: pd.DataFrame, features: np.ndarray, indexes: dict, folds: dict
) -> tuple[dict, float]:
    """Return each model's out-of-fold risks, and the seconds spent after the script's set-up."""
    import torch

    torch.manual_seed(0)
    covariates = rows[COVARIATES].assign(sex=rows["sex"] == "M").to_numpy(np.float32)
    # Standardising once for all folds is a small leak, and saves the script time.
    inputs = [torch.from_numpy((x - x.mean(0)) / x.std(0)) for x in (features, covariates)]
    risks, development = {}, np.flatnonzero(rows["split"] == "development")
    began = time.perf_counter()
    for name, index in indexes.items():
        labels = torch.from_numpy(index.target.labels(of_outcome(rows, index.outcome)))
        script_fit(index, inputs, labels, development, development[:0])
        risks[name] = np.empty(len(rows))
        for fold in range(1, FOLDS + 1):
            learnt, held = (
                np.flatnonzero(side) for side in (folds[name] != fold, folds[name] == fold)
            )
            risks[name][held] = script_fit(index, inputs, labels, learnt, held)
    return risks, time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photographs", type=int, default=100_000)
    parser.add_argument("--outcomes", type=int, default=10)
    parser.add_argument(
        "--script-outcomes", type=int, help="Time the script on so many, and scale its fits up."
    )
    options = parser.parse_args()
    progress.console.quiet = True
    outcomes = [f"outcome{number}" for number in range(options.outcomes)]
    rows, features = simulate(options.photographs, outcomes)
    models = {
        f"{kind}_{outcome}": {"inputs": inputs, "target": "incident", "outcome": outcome}
        for outcome in outcomes
        for kind, inputs in NETWORKS.items()
    }
    with tempfile.TemporaryDirectory() as scratch:
        keys = {"models": models, "outcomes": outcomes, "training": FROZEN | {"folds": FOLDS}}
        study = studies.write_study(Path(scratch), rows, quick=False, **keys)
        studies.store_features(study, Path(scratch), rows, features)
        began = time.perf_counter()
        train_models(study, retrain=True)
        ours = time.perf_counter() - began
        indexes = {name: read_index(study.layout.model(name)) for name in models}
        table = tables.read_table(study.layout.cross_validation("clinic")).to_pandas()
    held = {
        name: own.set_index("image_id").loc[rows["image_id"]]
        for name, own in table.groupby("model")
    }
    print(f"cvd: {ours:.0f} s for {len(models) * (FOLDS + 1)} fits", flush=True)
    compared = outcomes[: options.script_outcomes]
    indexes = {name: index for name, index in indexes.items() if index.outcome in compared}
    folds = {name: held[name]["fold"].to_numpy() for name in indexes}
    import_pytorch()
    began = time.perf_counter()
    theirs, fitting = script(rows, features, indexes, folds)
    seconds = time.perf_counter() - began
    if len(compared) < len(outcomes):
        print(
            f"PyTorch was timed on {len(compared)} of {len(outcomes)} outcomes: {fitting:.0f} s of "
            f"fits, which are scaled up, and {seconds - fitting:.0f} s of set-up, which is not."
        )
        seconds += fitting * (len(outcomes) / len(compared) - 1)
    print(f"PyTorch: {seconds:.0f} s; cvd is {seconds / ours:.2f}x as fast")
    for kind in NETWORKS:
        losses = []
        for outcome in compared:
            cases, weights = hazards.weighted_cases(of_outcome(rows, outcome))
            both = held[f"{kind}_{outcome}"]["score"], theirs[f"{kind}_{outcome}"]
            losses.append([log_loss(cases, risk, sample_weight=weights) for risk in both])
        print(
            "{}: held-out log loss {:.5f}, PyTorch's {:.5f}".format(kind, *np.mean(losses, axis=0))
        )


if __name__ == "__main__":
    main()
