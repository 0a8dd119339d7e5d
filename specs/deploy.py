"""The spec's `deploy` section, and what an endpoint serves."""

import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from tpuline.specs.fields import FrozenModel, Section, conflict

# The machine types without a GPU that Vertex AI predicts on.
_MACHINE = r"(e2|n1|n2|n2d|c2|c2d|c3)-(standard|highmem|highcpu)-[1-9]\d{0,2}"


class DeploySpec(Section):
    """With this section, a run on Vertex AI ends by putting the champion on an endpoint."""

    machine: str = "n1-standard-4"
    """The machine type of each replica."""
    min_replicas: int = Field(default=1, ge=1)
    """The replicas that always run, and are always paid for."""
    max_replicas: int | None = Field(default=None, ge=1)
    """The most replicas under load. Unset: as many as min_replicas."""
    canary: int = Field(default=10, ge=1, le=100)
    """The percentage of the traffic that a new version takes while it is checked."""

    @field_validator("machine")
    @classmethod
    def _serves_on_cpus(cls, value: str) -> str:
        if not re.fullmatch(_MACHINE, value.lower()):
            raise ValueError(
                f"'{value}' is not a machine type that the serving image runs on. Name one "
                "without a GPU or TPU, such as n1-standard-4 or e2-highmem-8."
            )
        return value.lower()

    @field_validator("canary", mode="before")
    @classmethod
    def _percent(cls, value: object) -> object:
        if isinstance(value, bool) or (isinstance(value, float) and 0 < value < 1):
            raise ValueError("this is a percentage. Write 10 for a tenth of the traffic.")
        return value.removesuffix("%").strip() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _replicas_in_order(self) -> Self:
        if self.most_replicas < self.min_replicas:
            raise conflict(
                "max_replicas",
                f"{self.max_replicas} is fewer than min_replicas, {self.min_replicas}. Raise it.",
            )
        return self

    @property
    def most_replicas(self) -> int:
        return self.max_replicas or self.min_replicas

    @property
    def cores(self) -> int:
        """Of one replica."""
        return int(re.findall(r"\d+", self.machine)[-1])


class EndpointStatus(FrozenModel):
    """What `tpuline deploy --json` prints."""

    endpoint: str | None = None
    """The resource's name. None if the spec has never had an endpoint."""
    url: str | None = None
    """Where predictions are posted."""
    traffic: dict[int, int] = {}
    """The percentage of the requests that each deployed version takes."""

    def summary(self) -> str:
        shares = (f"version {n} takes {share}% of the traffic" for n, share in self.traffic.items())
        return ", and ".join(shares) or "nothing is deployed"
