"""Calls Google's APIs through their own clients, over REST, with retries and clear errors."""

import functools
import importlib
import os
import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

from tpuline.specs.errors import InvalidInputError, TpulineError
from tpuline.storage.google_errors import SIGN_IN

T = TypeVar("T")

# With it, every API but Cloud Storage is called at this address, with no credentials.
EMULATOR_VARIABLE = "TPULINE_EMULATOR_HOST"
SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_EMULATOR_TIME_SCALE = 0.01
_RETRY_SECONDS = (1, 2, 4, 8, 15, 30, 60, 60, 60)
_REPLY_SECONDS = 120
_TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, 499, 500, 502, 503, 504)


class RequestRefusedError(InvalidInputError):
    """The service rejected the request, so it changed nothing."""

    def __init__(self, message: str, status: int, cause: str = "") -> None:
        super().__init__(message)
        self.status, self.cause = status, cause

    @property
    def is_disabled(self) -> bool:
        return "has not been used" in self.cause or "SERVICE_DISABLED" in self.cause


class OutcomeUnknownError(TpulineError):
    """The request may or may not have been carried out."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


def scaled_seconds(seconds: float) -> float:
    """`seconds`, or a small fraction of them when an emulator is in use."""
    return seconds * (_EMULATOR_TIME_SCALE if os.environ.get(EMULATOR_VARIABLE) else 1)


def pause(seconds: float) -> None:
    time.sleep(scaled_seconds(seconds))


def is_out_of_capacity(message: str) -> bool:
    return bool(re.search("stockout|resources are insufficient|enough resources", message, re.I))


def is_out_of_quota(message: str) -> bool:
    """True if the quota for machines is used up. A rate limit has the same status, but passes."""
    return "exceed quota limits" in message or "custom_model_training" in message


@dataclass(frozen=True)
class Service:
    api: str
    client: str
    """The client's class, relative to google.cloud."""
    role: str
    """The IAM role that grants access, for error messages."""
    region: str = ""

    def call(self, method: str, place: str, *, ignore: int = 0, **request: object) -> Any:
        """Send a request that is safe to repeat. A refusal with status `ignore` gives None.

        `place` names the resource in error messages.
        """
        try:
            return self.with_retries(lambda: self._send(method, request), place)
        except RequestRefusedError as error:
            if error.status != ignore:
                raise
            return None

    def find(self, method: str, place: str, **request: object) -> Any:
        """Get a resource, or None if it does not exist."""
        return self.call(method, place, ignore=HTTPStatus.NOT_FOUND, **request)

    def list_all(self, method: str, place: str, **request: object) -> list[Any]:
        return self.with_retries(lambda: list(self._send(method, request)), place)

    def create(self, method: str, place: str, **request: object) -> Any:
        """Send a request that must not be repeated. It may raise `OutcomeUnknownError`."""
        return self.with_retries(lambda: self._send(method, request), place, repeatable=False)

    def post(self, path: str, place: str, body: dict[str, Any], *, repeatable: bool = True) -> Any:
        """POST plain JSON with retries, for an API that has no Python client."""
        import google.auth
        from google.api_core.exceptions import from_http_response
        from google.auth.transport.requests import AuthorizedSession

        def call() -> Any:
            signed = credentials() or google.auth.default(scopes=[SCOPE])[0]
            root = self.host if "://" in self.host else f"https://{self.host}"
            with AuthorizedSession(signed) as session:
                reply = session.post(f"{root}/{path}", json=body, timeout=_REPLY_SECONDS)
            if not reply.ok:
                raise from_http_response(reply)
            return reply.json()

        return self.with_retries(call, place, repeatable=repeatable)

    def with_retries(self, call: Callable[[], T], place: str, *, repeatable: bool = True) -> T:
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.exceptions import GoogleAuthError, TransportError
        from requests import RequestException

        for wait in (*_RETRY_SECONDS, 0):
            try:
                return call()
            except (RequestException, TransportError) as error:
                cause, rate_limited = type(error).__name__, False
            except GoogleAuthError as error:
                message = f"{place}: cannot sign in ({error}). {SIGN_IN}"
                raise RequestRefusedError(message, HTTPStatus.UNAUTHORIZED) from None
            except GoogleAPICallError as error:
                status, cause = int(error.code or 500), _error_text(error.message)
                permanent = is_out_of_quota(cause) or is_out_of_capacity(cause)
                rate_limited = status == HTTPStatus.TOO_MANY_REQUESTS
                if permanent or not (rate_limited or status in _TRANSIENT_STATUSES):
                    raise self._refusal(place, status, cause) from None
            if not (repeatable or rate_limited):
                raise OutcomeUnknownError(
                    f"{place}: {self.api} did not confirm it ({cause}).", cause
                )
            pause(wait * random.uniform(0.7, 1.3))
        raise TpulineError(
            f"{place}: {self.api} keeps failing ({cause}). Check the connection, and try again."
        )

    @property
    def host(self) -> str:
        regional = f"{self.region}-{self.api}" if self.region else self.api
        return os.environ.get(EMULATOR_VARIABLE) or regional

    def _send(self, method: str, request: dict[str, object]) -> Any:
        call = getattr(_connect(self.client, self.host), method)
        return call(request=request, retry=None, timeout=_REPLY_SECONDS)

    def _refusal(self, place: str, status: int, cause: str) -> RequestRefusedError:
        if RequestRefusedError("", status, cause).is_disabled:
            advice = f"Run: gcloud services enable {self.api}"
        elif "billing" in cause.lower():
            advice = "Link a billing account with `gcloud billing projects link`."
        elif status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            advice = f"The account may need {self.role}. To change account: {SIGN_IN}"
        else:
            advice = "`tpuline doctor` checks the set-up."
        message = f"{place}: {self.api} answered {status}: {cause.rstrip('.')}. {advice}"
        return RequestRefusedError(message, status, cause)


def credentials() -> Any:
    """Anonymous credentials for an emulator. Otherwise None, so clients find the default ones."""
    from google.auth.credentials import AnonymousCredentials

    anonymous: Callable[[], Any] = AnonymousCredentials
    return anonymous() if os.environ.get(EMULATOR_VARIABLE) else None


@functools.cache
def _connect(client: str, host: str) -> Any:
    module, _, name = client.rpartition(".")
    client_class = getattr(importlib.import_module(f"google.cloud.{module}"), name)
    transport = client_class.get_transport_class("rest")(host=host, credentials=credentials())
    return client_class(transport=transport)


def _error_text(message: object) -> str:
    """An API error's text, without the method and URL that the client puts in front."""
    text = str(message).strip()
    return text.partition(": ")[2] if text.split(" ")[0].isupper() and "://" in text else text
