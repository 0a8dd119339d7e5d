"""The keys of a spec's `train` section that every task takes."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from tpuline.specs import limits
from tpuline.specs.addresses import FileLocation
from tpuline.specs.fields import Section, Seed, conflict
from tpuline.specs.presets import TWO_WAYS

Optimizer = Literal["adamw", "sgd", "nesterov", "momentum", "rmsprop", "lars"]
Schedule = Literal["cosine", "step", "exponential", "polynomial", "constant", "rsqrt", "halving"]
Engine = Literal["tensorflow", "jax"]
Precision = Literal["float32", "bfloat16"]

MAX_EPOCHS = 1e12
WARM_START_SHARE = 0.3
_ADDRESS = r"[\w.-]+:\d{1,5}|\[[\da-fA-F:]+\]:\d{1,5}"


class ClusterSpec(Section):
    """One training on several machines, each of which runs the same spec with its own `host`."""

    coordinator: str
    """The address and a free port of host 0, such as 10.0.0.2:8476."""
    hosts: int = Field(ge=2)
    """The number of machines."""
    host: int = Field(default=0, ge=0)
    """This machine's number. Host 0 is the chief: it runs the pipeline and does all writing."""

    @model_validator(mode="after")
    def _can_meet(self) -> Self:
        port = self.coordinator.rpartition(":")[2]
        if not re.fullmatch(_ADDRESS, self.coordinator) or not 0 < int(port) < 1 << 16:
            raise conflict("coordinator", "write host 0's address and a port, as 10.0.0.2:8476.")
        if self.host >= self.hosts:
            raise conflict("host", f"hosts count from 0, so give 0 to {self.hosts - 1}.")
        return self


class BaseTrainSpec(Section):
    """The optimizer, the schedule, evaluation during training, checkpoints and hardware."""

    epochs: float | None = Field(default=None, gt=0, le=MAX_EPOCHS)
    """Passes over the training split. Give this or `steps`."""
    steps: int | None = Field(default=None, gt=0)
    """Batches to train on. Give this or `epochs`."""
    min_steps: int | None = Field(default=None, gt=0)
    """A minimum length for the run, in steps. Unset: by the task, unless `epochs` is given."""
    batch_size: int | None = Field(default=None, gt=0, le=limits.BATCH_SIZE)
    """Examples in a step, over all devices (a translator's are packed rows). Unset: by the task."""
    eval_batch_size: int | None = Field(default=None, gt=0, le=limits.BATCH_SIZE)
    """Examples evaluated at once. It does not change the metrics. Unset: as `batch_size`."""
    seed: Seed = 0
    """Seeds the initial weights, the order of examples and their augmentation."""
    warm_start: Literal["champion"] | None = None
    """`champion` starts from the weights of the model in use, and trains for a shorter time."""
    warm_start_share: float | None = Field(default=None, gt=0, le=1)
    """A warm start's share of the steps. Unset: 0.3, or 1 if you give `epochs` or `steps`."""

    optimizer: Optimizer = "adamw"
    """`adamw` and `sgd` are Keras's. The others follow tensorflow/tpu's recipes."""
    momentum: float | None = Field(default=None, ge=0, lt=1)
    """The optimizer's momentum, or AdamW's first beta. Unset: 0.9."""
    beta2: float | None = Field(default=None, gt=0, lt=1)
    """AdamW's second beta. Unset: 0.999."""
    epsilon: float | None = Field(default=None, gt=0)
    """AdamW's epsilon. Unset: 1e-7."""
    clip_norm: float | None = Field(default=None, gt=0)
    """Clip the global norm of the gradients to this."""
    weight_decay: float = Field(default=1e-4, ge=0)
    """Decoupled for `adamw` and `sgd`. For the others, the factor on an L2 term in the loss."""
    decayed: Literal["kernels", "all"] | None = None
    """What weight decay acts on: `all` includes biases and batch norms. Unset: by the optimizer."""
    bias_gradient: float | None = Field(default=None, gt=0)
    """A factor on the gradients of biases and of batch norms' offsets. Unset: 1."""
    learning_rate: float | None = Field(default=None, gt=0)
    """The peak learning rate. Give this or `base_learning_rate`."""
    base_learning_rate: float | None = Field(default=None, gt=0)
    """The peak learning rate for each 256 examples of the batch."""
    schedule: Schedule | None = None
    """How the learning rate decays after its warm-up. Unset: by the optimizer."""
    warmup_epochs: float | None = Field(default=None, ge=0, le=MAX_EPOCHS)
    """The length of the learning rate's warm-up, in epochs. Unset: by the schedule."""
    warmup_steps: int | None = Field(default=None, ge=0)
    """The length of the warm-up, in steps. Give this or `warmup_epochs`."""
    decay_at: tuple[Annotated[float, Field(gt=0, lt=1)], ...] | None = None
    """The fractions of the run at which the `step` schedule drops tenfold. Unset: ResNet's."""
    decay_rate: float | None = Field(default=None, gt=0, le=1)
    """The factor of each drop of the `exponential` schedule. Unset: 0.97."""
    decay_epochs: float | None = Field(default=None, gt=0, le=MAX_EPOCHS)
    """The epochs between drops of the `exponential` schedule. Unset: 2.4."""
    ema: float | None = Field(default=None, gt=0, lt=1)
    """The decay of a moving average of the weights. The average is evaluated and exported."""
    eval_every: int | None = Field(default=None, gt=0)
    """Steps between evaluations during training. Unset: an epoch with `keep_best`, or none."""
    keep_best: bool = False
    """Ship the weights with the best validation metric, and not the last ones."""
    patience: int | None = Field(default=None, gt=0)
    """Stop after this many evaluations without an improvement, and keep the best."""
    target: dict[str, float] | None = None
    """Stop at the first evaluation that reaches all of these, such as {top1: 0.749}."""
    log_every: int | None = Field(default=None, gt=0)
    """Steps between lines of the logs. Unset: a hundredth of the run, and at most 100."""
    profile: tuple[int, int] | None = None
    """The first and last step of a profiler trace, such as [20, 25]."""
    checkpoint_every: int | None = Field(default=None, gt=0)
    """Steps between checkpoints. Unset: by the clock, from every 5 seconds to every 10 minutes."""
    checkpoints: FileLocation | None = None
    """A folder or a gs:// address for checkpoints. Unset: beside the models, under `output`."""
    input_timeout: float = Field(default=600, gt=0)
    """The seconds to wait for a batch before the run ends as stalled."""

    backend: Literal["auto", "tensorflow", "jax"] = "auto"
    """The engine. `auto` is JAX on this machine's TPU and on several hosts, or else TensorFlow."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type that steps compute in; weights stay float32. `auto` is bfloat16 where it helps."""
    tpu: str | None = None
    """`local` on a TPU VM, or a TPU's name or grpc:// address."""
    tpu_zone: str | None = None
    """The zone of a named TPU."""
    tpu_project: str | None = None
    """The project of a named TPU."""
    devices: int | None = Field(default=None, gt=0, le=64)
    """Without a TPU: how many GPUs to use, or how many devices to split the CPU into."""
    steps_per_call: int | None = Field(default=None, gt=0, le=128)
    """The most steps that the devices take between two calls from the host. Unset: 8."""
    cluster: ClusterSpec | None = None

    @field_validator("warm_start", mode="before")
    @classmethod
    def _champion_or_off(cls, value: object) -> object:
        word = str(value).lower()
        if word in ("none", "false", "no", "off"):
            return None
        if word != "champion":
            raise ValueError(f"'{value}' is not available. Choose from: champion, none.")
        return word

    @field_validator("tpu")
    @classmethod
    def _tpu_name(cls, value: str | None) -> str | None:
        if value is None or re.fullmatch(rf"[a-z][a-z\d-]*|grpc://({_ADDRESS})", value):
            return value
        raise ValueError(
            f"'{value}' is not a TPU. Write local on a TPU VM, the TPU's name, or an address such "
            "as grpc://10.0.0.2:8470."
        )

    @field_validator("profile", mode="before")
    @classmethod
    def _two_steps(cls, value: object) -> object:
        steps = re.findall(r"-?[\w.]+", str(value))
        if value is None:
            return None
        if len(steps) != 2 or not all(map(str.isdecimal, steps)):
            raise ValueError(f"{value!r} is not a range. Give two steps, such as [20, 25].")
        if not 1 <= int(steps[0]) <= int(steps[1]):
            raise ValueError("steps count from 1, and the earlier comes first. Write [20, 25].")
        return steps

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        for key, other in TWO_WAYS:
            if getattr(self, key) is not None and getattr(self, other) is not None:
                raise conflict(key, f"train.{other} is given too. Keep one of the two.")
        for key in ("decay_rate", "decay_epochs"):
            if getattr(self, key) is not None and self.chosen_schedule != "exponential":
                raise conflict(key, "it needs train.schedule: exponential. Set that, or remove it.")
        for key in ("beta2", "epsilon"):
            if getattr(self, key) is not None and self.optimizer != "adamw":
                raise conflict(key, "it needs train.optimizer: adamw. Set that, or set it to null.")
        if self.decay_at is not None and self.chosen_schedule != "step":
            raise conflict("decay_at", "it needs train.schedule: step. Set that, or remove it.")
        return self

    @model_validator(mode="after")
    def _hardware_agrees(self) -> Self:
        if self.tpu and self.devices:
            raise conflict(
                "devices", "all devices of a TPU are used. Remove this key, or train.tpu."
            )
        if self.engine == "jax" and self.tpu not in (None, "local"):
            raise conflict(
                "tpu",
                "JAX runs on the TPU's own machines. Run there with train.tpu: local, or use "
                "TensorFlow, without train.cluster.",
            )
        if self.cluster and self.engine != "jax":
            raise conflict("cluster", "only JAX trains on several hosts. Remove train.backend.")
        return self

    @property
    def engine(self) -> Engine:
        if self.backend != "auto":
            return self.backend
        return "jax" if self.tpu == "local" or self.cluster else "tensorflow"

    @property
    def warm_share(self) -> float:
        return self.warm_start_share or (1 if self.epochs or self.steps else WARM_START_SHARE)

    @property
    def keeps_best(self) -> bool:
        return bool(self.keep_best or self.patience or self.target)

    @property
    def most_steps(self) -> int:
        return self.steps_per_call or 8

    @property
    def chosen_schedule(self) -> Schedule:
        usual: dict[Optimizer, Schedule] = {
            "nesterov": "step",
            "momentum": "step",
            "rmsprop": "exponential",
            "lars": "polynomial",
        }
        return self.schedule or usual.get(self.optimizer, "cosine")
