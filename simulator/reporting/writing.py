"""Write a report to its file, whole or not at all."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from nextopen.reporting.contents import Contents
from nextopen.reporting.options import ReportOptions
from nextopen.reporting.page import full_page
from nextopen.support.errors import NextopenError

SIGNATURE = b'<meta name="generator" content="Nextopen'


def write_report(contents: Contents, out: Path, options: ReportOptions) -> Path:
    _check_replaceable(out)
    with contents.store.frozen() as store:
        page = full_page(replace(contents, store=store), options)
    _write(out, page)
    return out


def _check_replaceable(out: Path) -> None:
    """A slip such as `--out nextopen.db` must cost nothing."""
    if not out.exists():
        return
    if out.is_file():
        with out.open("rb") as file:
            if not (start := file.read(500)) or SIGNATURE in start:
                return
    raise NextopenError(f"{out} exists and is not a Nextopen report. Remove it, or name another file with --out")


def _write(out: Path, page: str) -> None:
    target = out.resolve()
    partial = target.with_name(f".nextopen-report-{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(page.encode(errors="replace"))
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise NextopenError(f"{out} cannot be written: {error.strerror}") from None
