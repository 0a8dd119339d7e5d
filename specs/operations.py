"""The sections that say where and when a spec runs, and who hears of it."""

import datetime
import re
import zoneinfo

from cronsim import CronSim, CronSimError
from pydantic import Field, field_validator

from tpuline.specs.accelerators import SLICES, Slice, slice_name
from tpuline.specs.addresses import bucket_address
from tpuline.specs.fields import Section, nearest


class CloudSpec(Section):
    """Where the pipeline runs on Google Cloud. `plan` and `run --smoke` check it beforehand."""

    project: str | None = None
    """The Google Cloud project's id."""
    region: str | None = None
    """The region, such as us-central1."""
    bucket: str | None = None
    """A gs:// address for the pipeline's artifacts."""
    accelerator: str | None = None
    """The TPU slice, such as v5e-8."""
    max_cost_usd: float | None = Field(default=None, gt=0)
    """The most that one run may cost."""

    @field_validator("bucket")
    @classmethod
    def _bucket_address(cls, value: str | None) -> str | None:
        return None if value is None else bucket_address(value)

    @field_validator("accelerator")
    @classmethod
    def _known_slice(cls, value: str | None) -> str | None:
        return None if value is None else slice_name(value)

    @property
    def slice(self) -> Slice | None:
        return SLICES[self.accelerator] if self.accelerator else None

    @property
    def hosts(self) -> int:
        """The machines of the slice, each of which reads shards of its own."""
        return self.slice.hosts if self.slice else 1


class ScheduleSpec(Section):
    """When to retrain. Checked, but a local run does not use it."""

    cron: str
    """Five fields: minute, hour, day of the month, month, day of the week."""
    timezone: str = "UTC"
    """An IANA time zone, such as Europe/Berlin."""

    @field_validator("cron")
    @classmethod
    def _five_fields(cls, value: str) -> str:
        advice = 'Write five fields in quotes, such as "0 3 * * 1".'
        if len(value.split()) != 5:
            raise ValueError(f"'{value}' is not a cron expression. {advice}")
        try:
            CronSim(value, datetime.datetime(2000, 1, 1))
        except CronSimError as error:
            raise ValueError(f"'{value}' is not a cron expression ({error}). {advice}") from None
        return value

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, value: str) -> str:
        zones = zoneinfo.available_timezones()
        if value not in zones:
            close = nearest(value, sorted(zones))
            advice = f"Did you mean '{close}'?" if close else "Use a name such as Europe/Berlin."
            raise ValueError(f"'{value}' is not a time zone. {advice}")
        return value


class NotifySpec(Section):
    """Who hears of a run's outcome. Checked, but this version sends nothing."""

    email: tuple[str, ...] = ()
    """Email addresses."""

    @field_validator("email", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @field_validator("email")
    @classmethod
    def _addresses(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        for address in value:
            if not re.fullmatch(r"[^@\s,;<>]+@[^@\s,;<>]+", address):
                raise ValueError(
                    f"'{address}' is not one email address. Write [a@example.com, b@example.com]."
                )
        return value
