"""Models in words: what each predicts, how it was fitted, and how its scores were made."""

from collections.abc import Iterator

from cvd_app.report import cells, names
from cvd_app.report.evidence import Evidence
from cvd_app.report.study_record import ModelRecord, StudyRecord
from cvd_app.report.wording import equations
from cvd_core import storage
from cvd_core.models import BUILT_IN_MODELS, PHOTOGRAPH
from cvd_core.outputs.model_index import ModelIndex, Recipe
from cvd_core.targets import Incident, Numeric
from cvd_core.targets.prevalent import THRESHOLD
from cvd_ray import backbones

_STARTS = {
    "autoencoder": "was pretrained as the encoder of an autoencoder",
    "random": "started from random weights",
    "imagenet": "started from ImageNet weights",
}
_OPTIMIZERS = {"sgd": "stochastic gradient descent", "adam": "Adam", "adamw": "AdamW"}
_LOSSES = {
    "probability": "Binary cross-entropy",
    "risk": "The negative log-likelihood of the hazards",
    "value": "Squared error",
}


def _predicts(evidence: Evidence, model: ModelRecord) -> str:
    index = model.index
    if index.score_kind == "value":
        return names.variable(index.target.name)
    if index.outcome is None:
        return "prevalent disease"
    own = evidence.named_outcome(index.outcome)
    title = f"its own study's “{index.outcome}”" if model.brought else own
    if index.horizon_years:
        return f"the risk of {title or 'the outcome'} within {names.years(index.horizon_years)}"
    return f"prevalent {title or 'disease'}"


def _question(evidence: Evidence, model: ModelRecord) -> str:
    index = model.index
    inputs = ("the photograph" if name == PHOTOGRAPH else name for name in index.inputs)
    words = f"{_predicts(evidence, model)} from {names.listed(map(names.variable, inputs))}"
    return words + f", on the rows of “{index.twin_of}”, whose twin it is" * bool(index.twin_of)


def questions(evidence: Evidence, study: StudyRecord) -> Iterator[str]:
    """What each model predicts from which inputs, and how those were coded."""
    asked = {name: _question(evidence, model) for name, model in study.models.items()}
    for words, models in names.sharing(asked).items():
        yield f"{_models_were(models)} trained to predict {words}."
    covariates = [each for model in study.models.values() for each in model.index.covariates]
    numbers = dict.fromkeys(names.variable(c.name) for c in covariates if not c.categories)
    categories = dict.fromkeys(names.variable(c.name) for c in covariates if c.categories)
    for inputs, how in ((numbers, "numeric, and standardised"), (categories, "categorical")):
        if inputs:
            yield f"{names.capitalised(_were(list(inputs)))} {how}."


def _backbone(index: ModelIndex) -> Iterator[str]:
    if not index.backbone:
        return
    init = index.init or ""
    # Of a file only the name: its folders may tell where data are kept.
    named = init.removeprefix("hf:") if init.startswith("hf:") else storage.name(init)
    start = _STARTS.get(init, f"started from {named or 'stored weights'}")
    blocks = index.recipe.unfrozen_blocks if index.recipe else None
    then = "was frozen" if index.frozen else "was trained with the head"
    if blocks is not None and not index.frozen:
        then = f"had its last {names.counted(blocks, 'block')} trained"
    if index.counts.get("epoch_kept") == 0 and not index.frozen:
        then = "was left unchanged, since no epoch of fine-tuning did better in held-out people"
    yield (
        f"The photograph, cropped to its field of view at {index.backbone.image_size} pixels, was "
        f"encoded by {backbones.title(index.backbone)}, which {start} and {then}."
    )


def _optimisation(index: ModelIndex, recipe: Recipe) -> str:
    """The loss and the optimiser, without the parts of the schedule that were never reached."""
    rate = f"a learning rate of {recipe.learning_rate:g}"
    if recipe.decay != 1 and index.counts.get("epochs_run", recipe.epochs) > recipe.decay_epochs:
        period = names.counted(recipe.decay_epochs, "epoch").removeprefix("1 ")
        rate += f", multiplied by {recipe.decay:g} every {period},"
    details = {
        f"batches of {recipe.batch_size}": True,
        f"momentum {recipe.momentum:g}": recipe.momentum,
        f"weight decay {recipe.weight_decay:g}": recipe.weight_decay,
        f"a warm-up over {names.counted(recipe.warmup_epochs, 'epoch')}": recipe.warmup_epochs,
        f"layer-wise decay {recipe.layer_decay:g}": recipe.layer_decay != 1,
    }
    length = names.counted(recipe.epochs, "epoch")
    if recipe.patience and recipe.patience < recipe.epochs:
        stalled = "without improvement"
        if recipe.tolerance:
            stalled = (
                f"that together improved the loss by {names.percent(recipe.tolerance)} or less"
            )
        length = f"at most {length}, stopping early after {recipe.patience} {stalled}"
    return (
        f"{_LOSSES[index.score_kind]} was minimised by {_OPTIMIZERS[recipe.optimizer]} at {rate} "
        f"with {names.listed(words for words, used in details.items() if used)}, for {length}."
    )


def _recipe(index: ModelIndex, recipe: Recipe) -> Iterator[str]:
    trains_backbone = index.uses_photograph and not index.frozen
    if recipe.starts_from_probe and trains_backbone:
        yield "The head was first trained alone, on the frozen features."
    elif recipe.starts_from_probe:
        yield "The head started from a ridge regression on its inputs."
    if recipe.augment and trains_backbone:
        yield "Training photographs were randomly flipped, rotated, zoomed and brightened."
    yield _optimisation(index, recipe)
    if recipe.workers > 1:
        factor = recipe.workers if recipe.optimizer == "sgd" else f"√{recipe.workers}"
        yield (
            f"Each step took a batch on each of {recipe.workers} workers, so the rate was "
            f"multiplied by {factor}."
        )
    if recipe.patience and (best := index.counts.get("epoch_kept")):
        then = "so the network was fitted again to everyone for that long"
        yield (
            f"The loss in held-out training people was lowest at epoch {best}, "
            f"{then if recipe.refits else 'which was kept'}."
        )
    if recipe.averages_weights:
        yield "The weights were averaged over the steps of the epoch kept."
    if recipe.rescales_outputs:
        yield "The output layer was rescaled on the training rows, to undo dropout's shrinkage."


def _network(index: ModelIndex) -> Iterator[str]:
    head, target = index.head, index.target
    if head.clinical_widths:
        yield f"Covariates first passed layers of {names.listed(head.clinical_widths)} units."
    yield f"The head had {names.listed(head.fusion_widths)} units, and dropout {head.dropout:g}."
    if isinstance(target, Incident):
        causes = "the outcome and of competing death" if target.causes > 1 else "the outcome"
        spans = f"{target.intervals} equal intervals" if target.intervals > 1 else "one interval"
        later = ", and in one more for later follow-up" * target.learns_past_horizon
        yield f"It gave the discrete-time hazards of {causes} in {spans} up to the horizon{later}."
    if index.recipe:
        yield from _recipe(index, index.recipe)


def _regression(index: ModelIndex) -> Iterator[str]:
    target, fit = index.target, index.regression
    if not isinstance(target, Incident):
        yield "A logistic regression was fitted."
    elif target.causes > 1:
        yield "Cause-specific Cox models were fitted for the outcome and for competing death."
    else:
        yield "A Cox model was fitted for the outcome alone."
    if fit.principal_components:
        yield f"The embedding entered as {fit.principal_components} principal components."
    if fit.penalty:
        yield "The photograph's terms had a ridge penalty."


def fitting(index: ModelIndex) -> Iterator[str]:
    yield from _backbone(index)
    yield from _network(index) if index.method == "network" else _regression(index)
    if index.control_fraction < 1:
        yield "Controls were undersampled to match the cases."
    if index.imputes:
        flagged = any(covariate.has_indicator for covariate in index.covariates)
        yield (
            "Missing inputs were imputed with the training rows' mean or commonest value"
            + ", with an indicator where enough were missing" * flagged
            + "."
        )
    if isinstance(index.target, Numeric) and index.target.gap_trend:
        yield "The gap's trend on the true value was fitted on people held out from training."


def _untrained(evidence: Evidence, models: list[str]) -> Iterator[str]:
    for name in models:
        facts = evidence.facts.models[name]
        if facts.method == "ensemble":
            members = (f"“{member}”" for member in BUILT_IN_MODELS[name].members)
            yield f"“{name}” is the mean of {names.listed(members)}."
        elif facts.method == "column":
            yield f"“{name}” is a ready-made risk by {evidence.horizon}, taken as given."


def scoring(evidence: Evidence, study: StudyRecord) -> Iterator[str]:
    scored = [cohort.scoring for cohort in study.cohorts.values()]
    if passes := next((facts.passes for facts in scored if facts.passes), None):
        yield (
            f"A network's score was the mean of {passes} MC-dropout passes, the same sampled "
            "networks for every photograph."
        )
    if "confident" in evidence.computed.subsets:
        yield f"A probability was confident if the central 95% of its passes excluded {THRESHOLD}."
    if precisions := sorted({each for facts in scored for each in facts.precision.values()}):
        yield f"Photographs were encoded in {names.listed(precisions, 'or')}."
        yield (
            "One that could not be read, or that an automatic check found ungradable, had no score "
            "from a model that needs it."
        )
    if any(model.index.covariates and not model.index.imputes for model in study.models.values()):
        filling = any(model.index.imputes for model in study.models.values())
        unless = " and does not impute" * filling
        yield f"A row that lacked an input had no score from a model that needs it{unless}."
    models = [name for name in evidence.facts.models if name in evidence.computed.models]
    yield from _untrained(evidence, models)
    region = next((facts.score2_region for facts in scored if facts.score2_region), None)
    yield from equations.described(evidence, models, region)


def _were(subjects: list[str]) -> str:
    return f"{names.listed(subjects)} {'were' if subjects[1:] else 'was'}"


def _models_were(models: list[str]) -> str:
    return _were([f"“{name}”" for name in models])


def given(evidence: Evidence) -> Iterator[str]:
    """Of a table of scores."""
    facts = evidence.facts
    taken = [f"the scores ({names.listed(facts.models)})"]
    taken += ["labels"] * any(sample.labelled for sample in facts.samples)
    taken += ["follow-up"] * any(sample.followed for sample in facts.samples)
    yield f"{names.capitalised(names.listed(taken))} were taken as given."
    yield "A higher score means more risk."
    if risks := [name for name, model in facts.models.items() if model.score_kind == "risk"]:
        yield f"{_models_were(risks)} read as risk within {evidence.horizon}."
    if ranks := [name for name, model in facts.models.items() if model.score_kind == "ranking"]:
        yield f"{_models_were(ranks)} read as a ranking only, and not calibrated."
    if facts.control_fraction:
        kept = names.percent(facts.control_fraction)
        yield f"Corrected scores assume that training kept {kept} of the controls."


def _doubts(evidence: Evidence, name: str, model: ModelRecord) -> Iterator[str]:
    """What there is to say about a model's training, in words that follow "it was"."""
    index, facts = model.index, evidence.facts.models[name]
    if index.outcome is None and index.score_kind != "value":
        yield (
            "stored by a release that recorded no outcome, so it could not be checked that the "
            "outcome learnt is the one evaluated here"
        )
    elif model.brought and index.outcome not in (None, *evidence.facts.outcomes):
        yield f"trained on an outcome of another name, “{index.outcome}”"
    elif model.redefined:
        yield f"trained on “{index.outcome}” under another definition than this study's"
    if facts.unchecked_overlap:
        where = "elsewhere" if model.brought else "in an earlier run"
        yield (
            f"trained {where}, and a model names nobody, so it could not be checked whether "
            f"people of {names.listed(facts.unchecked_overlap, 'or')} took part. If they did, the "
            "results are too favourable"
        )
    if model.refreshed:
        people = cells.stored_count(index.counts.get("people", 0)).text
        yield (
            f"trained on {people} people of an earlier version of {names.listed(model.refreshed)}, "
            "whose people have changed since"
        )


def cautions(evidence: Evidence) -> Iterator[str]:
    """What a reader must know about where the models came from."""
    if not evidence.study:
        yield "It could not be checked whether the models had been trained on these people."
        return
    doubted: dict[str, list[str]] = {}
    for name, model in evidence.study.models.items():
        if name in evidence.facts.models:
            for doubt in _doubts(evidence, name, model):
                doubted.setdefault(doubt, []).append(name)
    for doubt, models in doubted.items():
        yield f"{_models_were(models)} {doubt}."
