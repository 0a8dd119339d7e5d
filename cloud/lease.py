"""A lock in a bucket. It lapses by itself if its holder is killed."""

import json
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from tpuline.cloud.services import pause, scaled_seconds
from tpuline.specs.errors import TpulineError
from tpuline.storage import gcs

_RENEW_SECONDS, _LAPSE_SECONDS, _POLL_SECONDS = 30, 300, 10


class Lease:
    """A context manager. A restarted step has the same `holder`, and takes it over at once."""

    def __init__(self, uri: str, holder: str, on_wait: Callable[[str], None]) -> None:
        self._uri, self._holder, self._on_wait = uri, holder, on_wait
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> Self:
        # Machines' clocks may differ, so a lease lapses when it is seen to stay unchanged.
        seen, since, announced = 0, 0.0, None
        while True:
            holder, generation = self._read()
            if generation != seen:
                seen, since = generation, time.monotonic()
            lapsed = time.monotonic() - since > scaled_seconds(_LAPSE_SECONDS)
            if holder in ("", self._holder) or lapsed:
                if self._write(self._holder, generation):
                    self._renewer.start()
                    return self
            elif holder != announced:
                self._on_wait(announced := holder)
            pause(_POLL_SECONDS)

    def __exit__(self, *failure: object) -> None:
        self._released.set()
        self._renewer.join()
        self._replace_own("")

    def require(self) -> None:
        """Raise if another has taken the lease, as after this machine was asleep."""
        if self._read()[0] != self._holder:
            raise TpulineError(f"{self._uri} was taken over by another run or command.")

    def _keep_renewing(self) -> None:
        while not self._released.wait(scaled_seconds(_RENEW_SECONDS)):
            self._replace_own(self._holder)

    def _replace_own(self, new_holder: str) -> None:
        with suppress(TpulineError):
            holder, generation = self._read()
            if holder == self._holder:
                self._write(new_holder, generation)

    def _read(self) -> tuple[str, int]:
        content, generation = gcs.read_versioned(self._uri)
        return json.loads(content)["holder"] if content else "", generation

    def _write(self, holder: str, generation: int) -> bool:
        content = {"format_version": 1, "holder": holder, "writer": uuid.uuid4().hex}
        return gcs.write_if(self._uri, json.dumps(content).encode(), generation)
