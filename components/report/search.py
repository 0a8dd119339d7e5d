"""Works out a search's result, and renders its report."""

import time
from collections import Counter
from typing import NamedTuple

from tpuline.components.context import StepContext
from tpuline.components.report import charts
from tpuline.components.report.outcome import step_summary
from tpuline.components.report.page import render_template
from tpuline.components.trials import StoredTrial, read_trials
from tpuline.specs.errors import INTERRUPTED
from tpuline.specs.results import CANCELLED, Outcome, RunResult, format_score, format_time
from tpuline.specs.trials import SearchPlan, Trial, format_value


class SearchReport(NamedTuple):
    result: RunResult
    page: str
    trials: list[StoredTrial]


def report_search(
    name: str, step: StepContext, search: SearchPlan, cause: str | None
) -> SearchReport:
    jobs, steps = step.end_jobs(), step.run.steps()
    stored = list(read_trials(step.run, search))
    trials = [one.trial for one in stored]
    scored = [trial for trial in trials if trial.status == "scored"]
    best = max(scored, key=lambda trial: trial.rank(search.metric), default=None)
    timeline = tuple(step_summary(key, steps.get(key), cause) for key in ("validate", "convert"))
    outcome, reason = _ending(search, trials, best, cause)
    for summary in timeline:
        if summary.status in ("failed", "invalid"):
            outcome, reason = summary.status, f"{summary.name}: {summary.summary}"
    seconds: Counter[str] = Counter()
    for record in (*steps.values(), *(record for one in stored for record in one.steps.values())):
        seconds.update({record.name: round(record.seconds)})
    started = min((record.started for record in steps.values()), default=time.time())
    result = RunResult(
        run_id=step.run.id,
        name=name,
        outcome=outcome,
        reason=reason,
        started=format_time(started),
        seconds=round(time.time() - started, 1),
        report=step.store.address(step.run.report),
        log=str(step.run.log) if step.run.log.exists() else None,
        console=step.console,
        cost_usd=step.cost(jobs, seconds),
        timeline=timeline,
        trials=tuple(trials),
        best=best,
    )
    page = render_template(
        "search.html.jinja",
        result=result,
        search=search,
        ranked=sorted(scored, key=lambda trial: trial.rank(search.metric), reverse=True),
        plots=list(
            charts.score_plots(search, [(one.setup.point, one.trial) for one in stored], best)
        ),
        cost=step.describe_cost(result, jobs),
        value=format_value,
    )
    return SearchReport(result, page, stored)


def _ending(
    search: SearchPlan, trials: list[Trial], best: Trial | None, cause: str | None
) -> tuple[Outcome, str]:
    ended = sum(trial.status != "unfinished" for trial in trials)
    if cause in (INTERRUPTED, CANCELLED) or len(trials) < search.trials:
        return "failed", (
            f"The search stopped after {ended:,} of {search.trials:,} trials. Run the same command "
            "again to resume it."
        )
    if best is None:
        return "failed", f"No trial got a score. The first says: {trials[0].reason}"
    failed = sum(trial.status != "scored" for trial in trials)
    return "tuned", (
        f"Trial {best.number} of {len(trials):,} is the best: {search.metric} "
        f"{format_score(best.metrics[search.metric])} on {best.evaluated:,} examples held out of "
        f"the training split.{f' {failed:,} failed.' * bool(failed)} Nothing was promoted."
    )
