"""What the sources share when they talk to a service: optional libraries, retries and a plain GET."""

from __future__ import annotations

import logging
from collections.abc import Callable
from importlib import import_module
from time import sleep
from typing import TYPE_CHECKING, Any, TypeVar

from nextopen.feeds.downloads.results import FetchError

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")

MAX_BYTES = 200_000_000

log = logging.getLogger("nextopen.fetch")


class Unavailable(Exception):
    """A failure that may pass."""

    waits = (2, 5, 10, 30)  # The seconds before the second try, the third, and so on.


class RateLimited(Unavailable):
    """The service has asked for fewer requests."""

    waits = (15, 60, 120, 300)


def optional_library(name: str, extra: str = "fetch") -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise FetchError(
            f"this needs {name.partition('.')[0]}. In Nextopen's folder, run: pip install '.[{extra}]'"
        ) from None


def pause(seconds: float) -> None:
    sleep(seconds)


def with_retries(attempt: Callable[[], T], service: str) -> T:
    """Call `attempt` until it no longer raises `Unavailable`, five times at most."""

    def failure(state: RetryCallState) -> Any:
        return state.outcome and state.outcome.exception()

    tenacity = optional_library("tenacity")
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Unavailable),
        stop=tenacity.stop_after_attempt(len(Unavailable.waits) + 1),
        wait=lambda state: failure(state).waits[: state.attempt_number][-1],
        before_sleep=lambda state: log.warning(
            "%s %s; trying again in %d s", service, failure(state), state.upcoming_sleep
        ),
        sleep=pause,
        reraise=True,
    )
    try:
        return retrying(attempt)
    except Unavailable as error:
        raise FetchError(f"{service} {error}. Try again later") from None


class WebClient:
    """An HTTP client for one service. `fatal` explains the statuses after which another try would not help."""

    def __init__(self, service: str, agent: str = "nextopen", fatal: dict[int, str] | None = None) -> None:
        self._httpx, self._service, self._fatal = optional_library("httpx"), service, fatal or {}
        self._client = self._httpx.Client(headers={"User-Agent": agent}, timeout=30, follow_redirects=True)

    def __enter__(self) -> WebClient:
        return self

    def __exit__(self, *error: object) -> None:
        self._client.close()

    def get(self, url: str) -> bytes | None:
        """The body, or None if there is nothing at that address."""
        return with_retries(lambda: self._get_once(url), self._service)

    def _get_once(self, url: str) -> bytes | None:
        try:
            with self._client.stream("GET", url) as response:
                if (status := response.status_code) == 404:
                    return None
                if status not in self._fatal and (status == 429 or status >= 500):
                    raise (RateLimited if status == 429 else Unavailable)(f"answers with HTTP {status}")
                if status != 200:
                    raise FetchError(f"{self._service} answers with HTTP {status}: {self._fatal.get(status, url)}")
                body = bytearray()
                for piece in response.iter_bytes():
                    body += piece
                    if len(body) > MAX_BYTES:
                        raise FetchError(f"{url} is larger than the limit of {MAX_BYTES:,} bytes")
                return bytes(body)
        except self._httpx.HTTPError as error:
            raise Unavailable(f"cannot be reached ({type(error).__name__}: {error})") from None
