"""The training loop, for any task and either engine."""

import functools
import itertools
import math
import statistics
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np

from tpuline.specs.errors import InterruptError, TpulineError
from tpuline.specs.manifests import EvalPoint, LossPoint
from tpuline.specs.progress import Notify, Progress, ProgressEvent, logged, silent
from tpuline.specs.recipe import Recipe
from tpuline.specs.results import format_metrics
from tpuline.specs.sections import TrainSpec
from tpuline.trainers.checkpoints import Checkpoint, Checkpoints, TrainProgress
from tpuline.trainers.engines import Engine
from tpuline.trainers.final_weights import Arrays, final_weights
from tpuline.trainers.lr_schedules import ema_decay, learning_rate, phases
from tpuline.trainers.metric_writer import MetricWriter
from tpuline.trainers.prefetcher import Prefetcher
from tpuline.trainers.sigterm import on_sigterm
from tpuline.trainers.train_step import TrainStep, computing_in
from tpuline.trainers.workload import Batch, Workload

_HISTORY_POINTS, _MAX_STEPS_PER_POINT = 100, 100
_MAX_STATISTICS_BATCHES = 20
# Each call to the engine takes about this long, so that progress and SIGTERM are seen in time.
_CALL_SECONDS = 1.0


@dataclass(frozen=True)
class FitResult:
    weights: Arrays
    """The values of the model's variables to evaluate and ship."""
    progress: TrainProgress
    resumed_from: int
    input_wait: float | None
    """The share of training time that was spent waiting for batches."""


@dataclass
class TrainingLoop:
    """One training run. Every host runs it, and only the chief has `checkpoints` and a `writer`."""

    workload: Workload
    recipe: Recipe
    settings: TrainSpec
    engine: Engine
    checkpoints: Checkpoints | None = None
    writer: MetricWriter | None = None
    progress: Progress = silent
    notify: Notify = logged

    _state: TrainProgress = field(default_factory=TrainProgress, init=False)
    _best_weights: Arrays = field(default_factory=list, init=False)
    _stop: threading.Event = field(default_factory=threading.Event, init=False)
    _waited: float = field(default=0.0, init=False)
    _elapsed: float = field(default=0.0, init=False)

    def fit(self) -> FitResult:
        """Train, from the newest checkpoint if there is one."""
        with self.engine.scope(), computing_in(self.engine.hardware.precision):
            model = self.workload.build()
        arrays = self._restore(model)
        resumed_from = self._saved_step = self._state.step
        for phase in phases(self.recipe):
            if phase.end <= self._state.step and phase.end < self.recipe.steps:
                continue
            if phase.start == self._state.step:
                arrays.pop("optimizer", None)
            self._prepare(model, phase.frozen, arrays)
            with on_sigterm(self._stop.set):
                self._train_until(phase.end)
            arrays = {group: self._steps.read(group) for group in ("model", "average")}
        weights = self._best_weights or self._final_weights(self.recipe.steps)
        wait = self._waited / self._elapsed if self._elapsed else None
        return FitResult(weights, self._state, resumed_from, wait)

    def _restore(self, model: keras.Model) -> dict[str, Arrays]:
        newest = self.checkpoints.newest(self.notify) if self.checkpoints else b""
        if not (content := self.engine.broadcast(newest)):
            return {}
        checkpoint = Checkpoint.parse(content, "The checkpoint")
        shapes = [tuple(variable.shape) for variable in model.variables]
        if self.workload.head_only:  # The checkpoint may be from a run of the whole network.
            counts = {"model": len(shapes), "best": len(shapes), "average": len(model.weights)}
            for group in counts.keys() & checkpoint.arrays.keys():
                del checkpoint.arrays[group][: -counts[group]]
        if [array.shape for array in checkpoint.arrays["model"]] != shapes:
            raise TpulineError(
                "The checkpoint does not fit the model, because the code that builds the model has "
                "changed. Undo that change, or set another train.seed to train from the start."
            )
        self._state, self._best_weights = checkpoint.progress, checkpoint.arrays.pop("best", [])
        if not self.recipe.keep_best_every:  # A shorter run may have kept its best weights.
            self._best_weights = []
            self._update_state(best_step=None)
        if self.writer:
            self.writer.write(self._state)
        return checkpoint.arrays

    def _prepare(self, model: keras.Model, frozen: bool, state: dict[str, Arrays]) -> None:
        if self.recipe.frozen_backbone and self.workload.freeze:
            self.workload.freeze(model, frozen)
        with self.engine.scope():
            self._train_step = TrainStep(model, self.workload, self.recipe)
        self._steps = self.engine.compile(self._train_step)
        for group, arrays in state.items():
            self._steps.write(group, arrays)

    def _train_until(self, end: int) -> None:
        if self._state.step >= end or self._ends_early():
            return
        alone, max_steps = self.engine.context.hosts == 1, self.settings.most_steps
        first, last = self.settings.profile or (0, -1)
        batches = functools.partial(self.workload.batches, self.engine.context, self._state.step)
        per_call, compiled, tracing = 1, False, False
        with self._prefetch(batches, max_steps) as prefetcher, ExitStack() as trace:
            while (step := self._state.step) < end and not self._ends_early():
                if self.writer and first <= step + 1 <= last and not tracing:
                    trace.enter_context(self.engine.profile(self.writer.folder))
                    tracing = True
                started, waited = time.monotonic(), prefetcher.waited
                count = min(per_call, self._next_pause(end) - step)
                try:  # Hosts must take the same steps, so only a lone host gives up on SIGTERM.
                    taken = prefetcher.take(count, lambda: alone and self._stop.is_set())
                except TpulineError:
                    self._save()
                    raise
                if taken:
                    self._train_on(taken)
                seconds = time.monotonic() - started
                if compiled or self._state.step == self.recipe.steps:  # The first call compiles.
                    self._waited += prefetcher.waited - waited
                    self._elapsed += seconds
                compiled = True
                in_time = max(1, int(_CALL_SECONDS * count / seconds)) if alone else max_steps
                per_call = min(max_steps, in_time)
                if self._state.step >= last:
                    trace.close()
                self._after_steps(may_evaluate=bool(taken))

    def _next_pause(self, end: int) -> int:
        """The next step after which the host has something to do."""
        step = self._state.step
        first, last = self.settings.profile or (0, 0)
        periods = filter(None, (self.settings.checkpoint_every, self._eval_period()))
        pauses = [end, first - 1, last, *(step - step % period + period for period in periods)]
        return min(pause for pause in pauses if pause > step)

    def _train_on(self, batches: list[Batch]) -> None:
        recipe, start = self.recipe, self._state.step
        steps = range(start, start + len(batches))
        scalars = [(learning_rate(recipe, step), ema_decay(recipe, step)) for step in steps]
        losses = self._steps.train(batches, np.array(scalars, np.float32)).tolist()
        default_stride = min(_MAX_STEPS_PER_POINT, math.ceil(recipe.steps / _HISTORY_POINTS))
        stride = self.settings.log_every or default_stride
        points, recent = [], list(self._state.recent)
        for step, (loss, (rate, _)) in enumerate(zip(losses, scalars, strict=True), start + 1):
            if not math.isfinite(loss):
                raise TpulineError(
                    f"The loss became {loss} at step {step:,} of {recipe.steps:,}: training "
                    f"diverged. Lower train.learning_rate (it is {recipe.learning_rate:g})."
                )
            recent.append(loss)
            if step % stride == 0 or step == recipe.steps:
                mean = statistics.fmean(recent)
                points.append(LossPoint(step=step, loss=mean, learning_rate=rate))
                recent.clear()
        history = (*self._state.history, *points) if points else self._state.history
        self._update_state(step=step, history=history, recent=tuple(recent))
        self.progress(ProgressEvent("training", step, recipe.steps, "steps", f"loss {loss:.3f}"))

    def _after_steps(self, may_evaluate: bool) -> None:
        step, period = self._state.step, self._eval_period()
        if may_evaluate and period and (step % period == 0 or step == self.recipe.steps):
            self._evaluate(period)
        if self.writer:
            self.writer.write(self._state)
        finished = step == self.recipe.steps or self._ends_early()
        stopped = self.engine.any_host(self._stop.is_set())
        if finished or stopped or (self.checkpoints and self.checkpoints.due(step)):
            self._save()
        if stopped:
            raise InterruptError(
                f"Interrupted at step {step:,} of {self.recipe.steps:,}, which is saved. "
                "Run the same command again to resume."
            )

    def _eval_period(self) -> int | None:
        return self.recipe.keep_best_every or self.settings.eval_every

    def _evaluate(self, period: int) -> None:
        step = self._state.step
        event = ProgressEvent("evaluating", step, self.recipe.steps, "steps")
        self.progress(event)
        weights = self._final_weights(period)
        metrics = self.workload.reduce_metrics(self.validation_outputs(weights))
        self._update_state(scores=(*self._state.scores, EvalPoint(step=step, metrics=metrics)))
        candidates = [p for p in self._state.scores if p.step in (step, self._state.best_step)]
        is_best = self.recipe.reached(metrics) or max(candidates, key=_rank).step == step
        if self.recipe.keep_best_every and is_best:
            self._best_weights = weights
            self._update_state(best_step=step)
        self.progress(replace(event, note=format_metrics(metrics), scores=metrics))

    def validation_outputs(self, weights: Arrays, examples: int | None = None) -> Iterator[Any]:
        """The `eval_step` outputs of `weights`, for the whole split or for its first `examples`."""
        current, size = (
            self._steps.read("model"),
            self.settings.eval_batch_size or self.recipe.batch_size,
        )
        size += -size % self.engine.hardware.devices
        self._steps.write("model", weights)
        with self._prefetch(lambda: self.workload.validation(self.engine.context, size)) as batches:
            count = examples and math.ceil(examples / size)
            yield from map(self._steps.eval_step, itertools.islice(batches, count))
        self._steps.write("model", current)

    def _ends_early(self) -> bool:
        """True at the target, or out of patience. Patience starts once a backbone is unfrozen."""
        if self._state.scores and self.recipe.reached(self._state.scores[-1].metrics):
            return True
        since = max(self._state.best_step or 0, self.recipe.frozen_steps or 0)
        stale = sum(point.step > since for point in self._state.scores)
        return bool(self.recipe.patience and stale >= self.recipe.patience)

    def _final_weights(self, max_batches: int) -> Arrays:
        count = min(_MAX_STATISTICS_BATCHES, max_batches)
        with closing(self._batches_from_start()) as batches:
            return final_weights(self._train_step, self._steps, batches, count)

    def _batches_from_start(self) -> Generator[Batch, None, None]:
        """A generator, so that the input starts only if a batch is asked for."""
        with self._prefetch(lambda: self.workload.batches(self.engine.context, 0)) as batches:
            yield from batches

    def _save(self) -> None:
        if self.checkpoints and self._state.step > self._saved_step:
            arrays = {group: self._steps.read(group) for group in self._train_step.variables}
            self.checkpoints.save(Checkpoint(self._state, {**arrays, "best": self._best_weights}))
            self._saved_step = self._state.step
            if self.writer:
                self.writer.flush()

    def _update_state(self, **changes: object) -> None:
        self._state = self._state.model_copy(update=changes)

    def _prefetch(self, batches: Callable[[], Iterable[Batch]], depth: int = 2) -> Prefetcher:
        return Prefetcher(batches, self.engine.to_device, depth, self.settings.input_timeout)


def _rank(point: EvalPoint) -> tuple[float, float]:
    """Orders evaluations by the main metric, and then by the loss if there is one."""
    main, loss = next(iter(point.metrics.values())), point.metrics.get("loss", 0.0)
    return (-math.inf, -math.inf) if main is None or loss is None else (main, -loss)
