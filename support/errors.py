"""Failures that users can mend. The command line prints their message and no traceback."""

from collections.abc import Iterable


class NextopenError(Exception):
    """An expected failure, whose message says what is wrong and what to do."""


class DataError(NextopenError):
    """Input data is malformed, ambiguous or too large."""


class AgentError(NextopenError):
    """An agent cannot be built, or cannot go on."""


class StorageError(NextopenError):
    """The database cannot be opened, read or written."""


def did_you_mean(given: str, known: Iterable[str]) -> str:
    """The end of a sentence about something that was not found."""
    import difflib

    by_lowercase = {name.lower(): name for name in known}
    close = difflib.get_close_matches(given.lower(), by_lowercase, n=1)
    return f": did you mean {by_lowercase[close[0]]}?" if close else "."
