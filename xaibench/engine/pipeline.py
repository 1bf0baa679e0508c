"""The steps of a run: read → split → train → predict → explain and score → analyse.

Analyses that need no maps come before the maps, so that the first answers come soon.
"""

from collections.abc import Callable, Iterable

from xaibench.contracts.records import Index
from xaibench.contracts.workers import Workers
from xaibench.data.split import divide
from xaibench.engine import manifest
from xaibench.engine.analyses import Analyses
from xaibench.engine.budget import Budget
from xaibench.engine.context import RunContext
from xaibench.engine.models import ModelJobs
from xaibench.engine.photos import PhotoJobs
from xaibench.engine.sample import explain_sample, model_context
from xaibench.engine.scheduler import Scheduler
from xaibench.engine.setup import Setup
from xaibench.engine.thumbnails import store_thumbnails
from xaibench.errors import PLUGIN_ERRORS, InputError, listing, reason

# Of the time that is left. The rest is for the analyses that sum the scores up.
_SHARE_FOR_MAPS = 0.75


def run_pipeline(
    setup: Setup,
    scheduler: Scheduler,
    workers: Workers | None = None,
    budget: Budget | None = None,
    publish: Callable[[Index], None] = lambda index: None,
) -> Index:
    """Hand each step's jobs to the scheduler, which computes the missing ones or only lists them.

    `publish` gets the index whenever that has a new answer.
    """
    budget = budget or Budget()
    context = _read_and_split(setup, scheduler)
    index = context.index
    models = [model for name in setup.plan.models if (model := _train_and_predict(name, context))]
    index["class_names"] = _class_names(context)
    index["images"] = manifest.image_rows(context)
    if not scheduler.dry_run:
        index["manifest"] = manifest.describe_results(context, models)
    publish(index)

    shared = {model.name: model_context(model, context) for model in models}
    analyses = Analyses(context, shared, budget, publish)
    analyses.run_standalone()
    time_for_maps = budget.share(_SHARE_FOR_MAPS)
    is_whole = explain_sample(context, models, shared, workers, time_for_maps, analyses.undecided)
    publish(index)
    analyses.run_remaining()

    if lacking := analyses.unfinished + ([] if is_whole else ["the maps of some photos"]):
        index["unfinished"] = (
            f"The budget was spent before the run ended. It lacks {listing(lacking)}. "
            "Run it again to go on."
        )
    if not scheduler.dry_run:
        store_thumbnails(context, models)
        steps = (step for one in shared.values() for step in one.steps.values())
        computed = sum(scheduler.computed[step] for step in steps)
        index["manifest"] |= manifest.describe_progress(models, computed)
    return index


def _read_and_split(setup: Setup, scheduler: Scheduler) -> RunContext:
    index, photos = manifest.empty_index(setup), PhotoJobs(setup, scheduler)

    def find_groups(names: list[str]) -> Iterable[Iterable[str]]:
        job = photos.groups_job(names)
        scheduler.run("Grouping photos", [job])
        if job.outcome is None:  # in a dry run
            return []
        if job.is_ok:
            return list(scheduler.load(job.outcome)["groups"])
        failure = f"Finding the photos to keep together failed: {job.outcome.note}"
        if setup.trains and setup.settings.split.keep_groups:
            # The one failure of a plugin that ends a run, as a split without them could leak.
            raise InputError(failure)
        index["failures"].append(failure)
        return []

    split = divide(photos.all.items, setup.settings, setup.trains, find_groups)
    return RunContext(setup, scheduler, photos, split, index)


def _train_and_predict(name: str, context: RunContext) -> ModelJobs | None:
    """None if the model fails. The run then goes on with the others."""
    try:
        model = ModelJobs(name, context)
        if trainer := context.setup.plan.models[name].component.train:
            model.train(trainer)
        rows = model.predict()
    except PLUGIN_ERRORS as error:
        context.note_failure(f"The model {name} failed: {reason(error)}")
        return None
    if not context.scheduler.dry_run:
        model.verify(rows)
        context.index["quality"] += model.quality()
    context.index["models"][name] = manifest.describe_model(model.predictor)
    context.index["predictions"] += rows
    model.put_aside()
    return model


def _class_names(context: RunContext) -> dict[str, str]:
    plan, hook = context.setup.plan, context.setup.hook
    classes = sorted(set(plan.classes).union(*plan.model_classes.values()))
    try:
        found = hook.xaibench_class_names(classes=classes)
        return {str(code): str(name) for names in found for code, name in names.items()}
    except PLUGIN_ERRORS as error:
        context.note_failure(f"Naming the classes failed: {reason(error)}")
        return {}
