"""Plans a search on Vertex AI: whether all its trials fit, and what they cost together."""

from collections.abc import Callable

from tpuline.pipelines.training_plan import KnownSize, Plan
from tpuline.pipelines.vertex import cloud_spec, model_inputs, preflight
from tpuline.specs.cloud import CloudSpec
from tpuline.specs.costs import CostRange
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.run import RunSpec
from tpuline.specs.search_space import Search, SearchSpace
from tpuline.specs.vertex_context import VertexContext


def plan_trials(
    search: Search, first: Plan, size: KnownSize, plan: Callable[[RunSpec, KnownSize], Plan]
) -> Plan:
    """The plan of the longest trial, with the whole search's cost. `first` is `search.spec`'s."""
    known = KnownSize(first.examples, first.classes, size.bytes)
    plans = [first]
    for spec in search.extremes[1:]:
        preflight.require_trainable(spec)
        plans.append(plan(spec, known))
    longest, trials = max(plans, key=lambda one: one.hours or 0), search.space.count()
    cloud, estimate = search.spec.cloud or CloudSpec(), longest.estimate
    assert estimate
    hours = estimate.timeout_hours * (1 if cloud.max_cost_usd else trials)
    if (seconds := hours * 3600 / trials) < preflight.MIN_JOB_SECONDS:
        raise InvalidInputError(
            f"cloud.max_cost_usd: it covers all {trials:,} trials, which leaves each "
            f"{seconds:,.0f} seconds, too little to start up and train. Raise it, or try fewer."
        )
    parts = {
        name: cost.times(1 if name == "storage" else trials)
        for name, cost in estimate.parts.items()
    }
    if limit := cloud.max_cost_usd:
        low, high = parts["training"].low, parts["training"].high or limit
        parts["training"] = CostRange(low=min(low, limit), high=min(high, limit))
    note = f"The cost and the timeout are for {trials:,} trials, each as long as the longest."
    whole = {
        "parts": parts,
        "per_run": sum(parts.values(), CostRange(low=0, high=0)),
        "timeout_hours": hours,
        "assumptions": (note, *estimate.assumptions),
    }
    changes = {"estimate": estimate.model_copy(update=whole), "findings": first.findings}
    return longest.model_copy(update={**changes, "notes": first.notes})


def variants_for_steps(
    search: Search, vertex: VertexContext
) -> tuple[SearchSpace, list[model_inputs.ModelInputs]]:
    """The space as the steps get it, and the weights and code to upload for it."""
    variants, inputs = [], []
    for variant in search.space.variants:
        inputs.append(model_inputs.collect_model_inputs(search.spec.task, variant.model))
        train = cloud_spec.job_train_spec(
            search.spec.model_copy(update={"train": variant.train}), vertex
        )
        variants.append(variant.model_copy(update={"model": inputs[-1].model, "train": train}))
    return search.space.model_copy(update={"variants": tuple(variants)}), inputs
