"""How the commands that make runs end."""

from __future__ import annotations

import sys

from nextopen.results import Results
from nextopen.support.text import printable


def exit_if_failed(results: Results) -> None:
    if failures := [printable(run.message or "") for run in results.store.runs if run.status == "failed"]:
        sys.exit("\n".join(f"Error: {message}" for message in failures))
