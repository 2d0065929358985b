"""What the sources share when they talk to a service: optional libraries, patience and a plain GET."""

from __future__ import annotations

import logging
from collections.abc import Callable
from importlib import import_module
from time import sleep
from typing import Any, TypeVar

from nextopen.feeds.downloads.results import FetchError

T = TypeVar("T")

WAITS = (2, 10, 30)  # seconds before each further try
WAITS_WHEN_LIMITED = (15, 60, 120, 300)
MAX_BYTES = 200_000_000

log = logging.getLogger("nextopen.fetch")


class Unavailable(Exception):
    """A failure that may pass."""


class RateLimited(Unavailable):
    pass


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise FetchError(f"downloads need {name}. In Nextopen's folder, run: pip install '.[fetch]'") from None


def pause(seconds: float) -> None:
    sleep(seconds)


def patiently(attempt: Callable[[], T], service: str) -> T:
    waits, waits_when_limited = iter(WAITS), iter(WAITS_WHEN_LIMITED)
    while True:
        try:
            return attempt()
        except Unavailable as error:
            wait = next(waits_when_limited if isinstance(error, RateLimited) else waits, None)
            if wait is None:
                raise FetchError(f"{service} {error}. Try again later") from None
            log.warning("%s %s; trying again in %d s", service, error, wait)
            pause(wait)


class Client:
    """HTTP for one service. `fatal` explains the statuses after which another try would not help."""

    def __init__(self, service: str, agent: str = "nextopen", fatal: dict[int, str] | None = None) -> None:
        self._httpx, self._service, self._fatal = library("httpx"), service, fatal or {}
        self._client = self._httpx.Client(headers={"User-Agent": agent}, timeout=30, follow_redirects=True)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *error: object) -> None:
        self._client.close()

    def get(self, url: str) -> bytes | None:
        """The body, or None if there is nothing at that address."""
        return patiently(lambda: self._get_once(url), self._service)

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
