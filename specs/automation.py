"""The spec's `schedule`, `notify` and `keep` sections."""

import datetime
import re
import zoneinfo
from collections.abc import Iterator
from typing import Annotated

from cronsim import CronSim, CronSimError
from pydantic import Field, WithJsonSchema, field_validator

from tpuline.specs.fields import Section, nearest

SMTP_SECRET, WEBHOOK_SECRET = "TPULINE_SMTP_URL", "TPULINE_WEBHOOK_URL"
_SECRET_NAME = r"[A-Za-z_][\w-]*|projects/[\w.:-]+/secrets/[\w-]+(/versions/\w+)?"
_ADDRESS = r"[^@\s,;<>]+@[^@\s,;<>]+"


class ScheduleSpec(Section):
    """When to retrain on Vertex AI, once `tpuline schedule apply` has been run."""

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
            # The zone that is spelt most like an abbreviation or an offset may be hours off.
            close = (
                nearest(value, sorted(zones)) if "/" in value or value.lower() == "utc" else None
            )
            advice = f"Did you mean '{close}'?" if close else "Use a name such as Europe/Berlin."
            raise ValueError(f"'{value}' is not a time zone. {advice}")
        return value

    def times(self, after: datetime.datetime) -> Iterator[datetime.datetime]:
        return CronSim(self.cron, after.astimezone(zoneinfo.ZoneInfo(self.timezone)))


class KeepSpec(Section):
    """How much history stays in the output. With this section, each run ends by removing more."""

    runs: int = Field(default=10, ge=1)
    """The newest runs to keep, with their models and records."""
    versions: int = Field(default=5, ge=1)
    """The newest versions to keep. The champion and its rollback target stay in any case."""


class NotifySpec(Section):
    """Who is told of a run's outcome. The spec holds the names of secrets, never their values."""

    email: tuple[str, ...] = ()
    """Email addresses."""
    sender: str | None = None
    """The address that mail comes from. Unset: the SMTP user, or the first recipient."""
    smtp: str = SMTP_SECRET
    """The name of a secret that holds smtp://USER:PASSWORD@HOST:587."""
    webhook: Annotated[str | None, WithJsonSchema({"type": ["string", "boolean", "null"]})] = None
    """The name of a secret that holds the webhook's address; `true` is TPULINE_WEBHOOK_URL."""

    @field_validator("webhook", mode="before")
    @classmethod
    def _switch(cls, value: object) -> object:
        word = str(value).lower()
        if word in ("true", "yes", "on"):
            return WEBHOOK_SECRET
        return None if word in ("false", "no", "off", "none") else cls._secret_name(value)

    @field_validator("smtp", mode="before")
    @classmethod
    def _secret_name(cls, value: object) -> object:
        if not re.fullmatch(_SECRET_NAME, str(value), re.ASCII):
            raise ValueError(
                "a spec must not hold the secret itself. Put it in an environment variable or in "
                f"Secret Manager, and give its name here, such as {WEBHOOK_SECRET}."
            )
        return value

    @field_validator("email", "sender", mode="before")
    @classmethod
    def _not_a_server(cls, value: object) -> object:
        if "://" in str(value):
            raise ValueError(
                "this takes email addresses. Put the server's address in the secret that "
                "notify.smtp names."
            )
        return value

    @field_validator("sender")
    @classmethod
    def _one_address(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(_ADDRESS, value):
            raise ValueError(f"'{value}' is not one email address. Write it as ml@example.com.")
        return value

    @field_validator("email", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @field_validator("email")
    @classmethod
    def _addresses(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        for address in value:
            if not re.fullmatch(_ADDRESS, address):
                raise ValueError(
                    f"'{address}' is not one email address. Write [a@example.com, b@example.com]."
                )
        return value
