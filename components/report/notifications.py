"""Tells people how a run ended. A message that cannot be sent is recorded, and fails no run."""

from collections.abc import Callable
from typing import Any, Literal

from tpuline.cloud import mail, secrets, webhook
from tpuline.specs.automation import NotifySpec
from tpuline.specs.errors import TpulineError, explain
from tpuline.specs.results import Delivery, RunResult
from tpuline.specs.vertex_context import browser_address

_WEBHOOK_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("name", "run_id", "outcome", "reason", "metrics", "version"), True),
    **dict.fromkeys(("export", "console", "comparison"), True),
    "data_changes": {"added", "removed", "relabelled"},
}


def send_notifications(
    result: RunResult, notify: NotifySpec | None, project: str | None
) -> tuple[Delivery, ...]:
    """Send the result by mail and webhook. Secrets come from the environment, or `project`."""
    if notify is None:
        return ()
    headline, text = f"{result.name}: {result.outcome}", _text(result)

    def by_mail() -> str:
        server = secrets.read(notify.smtp, project)
        refused = mail.send(server, notify.sender, notify.email, f"[tpuline] {headline}", text)
        return f"The server refused {', '.join(refused)}." if refused else ""

    def by_webhook() -> str:
        fields = {
            **result.model_dump(include=_WEBHOOK_FIELDS),
            "report": browser_address(result.report),
        }
        webhook.post(secrets.read(notify.webhook or "", project), f"{headline}\n{text}", fields)
        return ""

    return (
        *([_attempt("email", by_mail)] if notify.email else []),
        *([_attempt("webhook", by_webhook)] if notify.webhook else []),
    )


def _attempt(channel: Literal["email", "webhook"], send: Callable[[], str]) -> Delivery:
    try:
        return Delivery(channel=channel, sent=True, detail=send())
    except TpulineError as error:
        return Delivery(channel=channel, sent=False, detail=explain(error))
    except Exception as error:  # Its message might hold the secret.
        return Delivery(channel=channel, sent=False, detail=f"{type(error).__name__}.")


def _text(result: RunResult) -> str:
    rows = {
        "Data": result.data_changes and result.data_changes.summary(),
        "Metrics": result.metrics and result.scores(),
        "Best": result.best and " ".join(result.best.arguments()),
        "Version": result.version,
        "Endpoint": result.serving(),
        "Cost": result.cost_usd and f"{result.cost_usd}, as an estimate",
        "Run": result.run_id,
        "Report": browser_address(result.report),
        "Console": result.console,
    }
    lines = [f"{label}: {value}" for label, value in rows.items() if value]
    return "\n".join([result.reason, "", *lines, ""])
