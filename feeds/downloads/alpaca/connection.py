"""Clients of Alpaca's SDK, made safe to leave unattended. The source of prices and the mirror both use them."""

from __future__ import annotations

import os
import re
from functools import partial
from typing import Any

from nextopen.feeds.downloads.results import FetchError
from nextopen.feeds.downloads.web import RateLimited, Unavailable, optional_library, with_retries

PAPER_ENDPOINT, DATA_ENDPOINT = "https://paper-api.alpaca.markets", "https://data.alpaca.markets"
KEY_VARIABLES = ("APCA_API_KEY_ID", "APCA_API_SECRET_KEY")
STAND_IN_VARIABLE = "NEXTOPEN_ALPACA_URL"
LOOPBACK = re.compile(r"http://(127\.0\.0\.1|localhost|\[::1\]):[0-9]{1,5}")
TIMEOUT = 30.0  # In seconds. The SDK has none.


class Refused(FetchError):
    """Alpaca understood a request and turned it down."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(status, reason)
        self.status, self.reason = status, reason

    def __str__(self) -> str:
        return f"Alpaca answers with HTTP {self.status}: {self.reason}"


def alpaca_spelling(symbol: str) -> str:
    """Alpaca writes a share class as BRK.B, where Yahoo has BRK-B."""
    return symbol.upper().replace("-", ".")


def connect(module: str, name: str, endpoint: str) -> Any:
    """The SDK's client of this name, for one of the two endpoints above. Its replies are plain JSON."""
    stand_in = os.environ.get(STAND_IN_VARIABLE, "").rstrip("/")
    if stand_in and not LOOPBACK.fullmatch(stand_in):
        raise FetchError(
            f"{STAND_IN_VARIABLE} may only name a stand-in on this machine, such as http://127.0.0.1:8000. "
            f"Unset it to use {endpoint}"
        )
    keys = [os.environ.get(variable, "").strip() for variable in KEY_VARIABLES]
    if not all(re.fullmatch(r"[!-~]+", key) for key in keys):
        raise FetchError(f"set {' and '.join(KEY_VARIABLES)} to the keys of an Alpaca paper account")
    # The SDK's typed replies would drop kinds of action that it does not know, and fail on fields that Alpaca retires.
    client = getattr(optional_library(module, "alpaca"), name)(*keys, raw_data=True, url_override=stand_in or endpoint)
    client._session.trust_env = not stand_in  # A proxy would take requests for the stand-in off this machine.
    client._session.request = partial(client._session.request, timeout=TIMEOUT)
    client._retry = 0  # Its own retries end after nine seconds, and a rate limit lasts up to a minute.
    once = partial(_request_once, client._request, keys)
    client._request = lambda *arguments, **options: with_retries(partial(once, *arguments, **options), "Alpaca")
    return client


def _request_once(request: Any, keys: list[str], *arguments: object, **options: object) -> Any:
    def without_keys(text: object) -> str:
        return re.sub("|".join(map(re.escape, keys)), "[key]", " ".join(str(text).split()))[:300]

    try:
        return request(*arguments, **options)
    except optional_library("alpaca.common.exceptions", "alpaca").APIError as error:
        status = error.status_code
        if status == 429 or status >= 500:
            raise (RateLimited if status == 429 else Unavailable)(f"answers with HTTP {status}") from None
        try:
            reason = without_keys(error.message)
        except (ValueError, KeyError, TypeError):  # The reply is not JSON, or has no message.
            reason = without_keys(error)
        if status == 401 or (status == 403 and "forbidden" in reason.lower()):
            advice = f"Check {' and '.join(KEY_VARIABLES)}; a reset of the paper account voids its keys"
            raise FetchError(f"Alpaca does not accept the keys. {advice}") from None
        raise Refused(status, reason) from None
    except OSError as error:  # All the errors of `requests` are of this kind, also that for a reply that is not JSON.
        raise Unavailable(f"gives no usable answer ({type(error).__name__}: {without_keys(error)})") from None
