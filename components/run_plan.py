"""Decides whether a run has anything to train, and what it starts from."""

from collections.abc import Sequence
from itertools import combinations, product

from tpuline.cloud.vertex.registry import open_registry
from tpuline.components.checks import ValidatedScan
from tpuline.components.warm_start import choose_start
from tpuline.records.conversion import records_key
from tpuline.specs.export import FORMATS
from tpuline.specs.manifests import Version
from tpuline.specs.progress import Notice, Notify, logged
from tpuline.specs.results import RunPlan
from tpuline.specs.run import RunSpec
from tpuline.specs.search_space import SearchSpace
from tpuline.specs.trials import SearchPlan
from tpuline.storage.digests import key_of
from tpuline.storage.registry import Registry, is_intact
from tpuline.storage.workspace import Workspace
from tpuline.trainers.model_key import model_key
from tpuline.trainers.weights.model_init import ModelInit


def plan_run(
    spec: RunSpec,
    scan: ValidatedScan,
    init: ModelInit | None,
    workspace: Workspace | None = None,
    notify: Notify = logged,
) -> RunPlan:
    """Decide whether to train: not if it was done before, or if the data looks broken."""
    inventory, workspace = scan.inventory, workspace or Workspace.of(spec.output)
    records, registry = records_key(inventory, spec.data.seed), open_registry(workspace)
    champion = registry.champion()
    changes, formats = inventory.data_changes, spec.export.formats
    recipe, notice = choose_start(records, scan.recipe, spec.train, init, workspace, changes)
    # A run's key leaves out which version it starts from, or no week would ever be unchanged.
    model = model_key(records, scan.recipe, init)
    plan = RunPlan(
        key=_run_keys(spec, model, bool(recipe.warm_start), formats)[0],
        records_key=records,
        model_key=model_key(records, recipe, init),
        recipe=recipe,
        champion=champion.number if champion else None,
    )
    if version := _same_version(spec, model, registry, champion):
        if not set(formats) <= set(version.formats):
            advice = "To add them, promote it and run again."
            notify(Notice(f"Version {version.number} lacks some of export.formats. {advice}"))
        return plan.model_copy(update={"same_as_version": version.number})
    if blocked := spec.gate.blocks(changes):
        return plan.model_copy(update={"blocked": blocked})
    if rejected := _rejected_before(plan, spec, workspace):
        return plan.model_copy(update={"same_as_rejected_run": rejected})
    if notice:
        notify(Notice(notice))
    return plan


def plan_search(
    spec: RunSpec, scan: ValidatedScan, init: ModelInit | None, space: SearchSpace
) -> RunPlan:
    """A search with the same key as an earlier one goes on with that one's trials."""
    records = records_key(scan.inventory, spec.data.seed)
    settings = space.model_dump(mode="json", exclude={"trials", "parallel"})
    key = key_of(model_key(records, scan.recipe, init), settings)
    search = SearchPlan(
        key=key, trials=space.count(), metric=space.metric, dimensions=space.dimensions
    )
    return RunPlan(key=key, records_key=records, champion=None, search=search)


def _same_version(
    spec: RunSpec, model: str, registry: Registry, champion: Version | None
) -> Version | None:
    """The version that makes this run needless.

    Only the champion gets more formats, since adding them would bring a withdrawn model back.
    """
    sizes = range(len(FORMATS) + 1)
    subsets = [subset for size in sizes for subset in combinations(sorted(FORMATS), size)]
    starts = {False, bool(spec.train.warm_start)}
    keys = {key for args in product(starts, subsets) for key in _run_keys(spec, model, *args)}
    made = [v for v in registry.versions() if keys & set(v.run_keys)]
    made = [version for version in reversed(made) if registry.is_intact(version.number)]
    if complete := [v for v in made if set(spec.export.formats) <= set(v.formats)]:
        return champion if champion in complete else complete[0]
    if champion and any(version.model_digest == champion.model_digest for version in made):
        return None
    return next(iter(made), None)


def _run_keys(spec: RunSpec, model: str, warm: bool, formats: Sequence[str]) -> list[str]:
    """The run's own key, and then the key of another run whose promotion counts for it too."""
    # Keys are stored in registries, where an unset `max_drop` stands as 0. Allowing a change to
    # the data is no reason to run again.
    limits = {"max_drop": 0.0} | spec.gate.model_dump(exclude_none=True, exclude={"data_changes"})
    # `min: 0` only removes the floor, so what passed without it would pass again.
    floored = {key: value for key, value in limits.items() if (key, value) != ("min", 0)}
    size, warm_share = spec.train.eval_batch_size, [spec.train.warm_share] * warm
    return [key_of(model, size, gate, *warm_share, *formats) for gate in (limits, floored)]


def _rejected_before(plan: RunPlan, spec: RunSpec, workspace: Workspace) -> str | None:
    """The id of a run that the gate rejected on the same terms, if its export is still there."""
    for run in reversed(workspace.runs()):
        earlier = run.plan()
        verdict = run.gate_verdict() if earlier and earlier.key == plan.key else None
        if verdict is None or verdict.passed or not verdict.final:
            continue  # One that is not final could change once the champion is repaired.
        same_terms = (verdict.champion, verdict.limits) == (plan.champion, spec.gate.model_dump())
        if same_terms and is_intact(run.export, run.store):
            return run.id
    return None
