"""Failures that users can mend. The command line prints their message and no traceback."""


class NextopenError(Exception):
    """An expected failure, whose message says what is wrong and what to do."""


class DataError(NextopenError):
    """Input data is malformed, ambiguous or too large."""


class AgentError(NextopenError):
    """An agent cannot be built, or cannot go on."""


class StorageError(NextopenError):
    """The database cannot be opened, read or written."""
