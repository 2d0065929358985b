"""From a fresh clone, with only Python 3.11 or newer: install into .venv, then run something.

python3 scripts/run.py demo     or any other nextopen command
python3 scripts/run.py test     the tests; further arguments go to pytest
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
SOURCES = ("agents", "brokers", "feeds", "market", "simulator", "storage", "support")


def install(extras: str) -> None:
    """The install links to each source file, so it is repeated only when the list of files or needs changes."""
    files = sorted(str(path) for folder in SOURCES for path in (ROOT / folder).rglob("*.py"))
    wanted = "\n".join([(ROOT / "pyproject.toml").read_text(encoding="utf-8"), *files])
    stamp = ROOT / ".venv" / f"installed{extras}"
    if stamp.exists() and stamp.read_text(encoding="utf-8") == wanted and (ROOT / "build").exists():
        return
    print("Installing into .venv ...", file=sys.stderr)
    if not BIN.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    editable = ["--editable", f".{extras}", "--config-settings", "editable_mode=strict"]
    if subprocess.call([BIN / "python", "-m", "pip", "install", "--quiet", *editable], cwd=ROOT):
        sys.exit("The install failed.")
    stamp.write_text(wanted, encoding="utf-8")


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 (this script is what tells them)
        sys.exit("Nextopen needs Python 3.11 or newer.")
    if arguments[:1] == ["test"]:
        install("[test]")
        return subprocess.call([BIN / "python", "-m", "pytest", "--numprocesses", "auto", *arguments[1:]], cwd=ROOT)
    install("")
    return subprocess.call([BIN / "nextopen", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
