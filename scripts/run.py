"""From a fresh clone, with only Python 3.11 or newer: install into .venv, then run something.

python3 scripts/run.py demo     or any other nextopen command
python3 scripts/run.py test     the tests; further arguments go to pytest
"""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
SOURCES = ("agents", "brokers", "feeds", "market", "simulator", "storage", "support")


def editable_mode() -> str:
    """Editors and mypy understand a `strict` install, which links to each source file.

    Without symbolic links, as on most Windows machines, it would make hard links instead. Those keep the old content
    when `git pull` replaces a file, so a `lenient` install, which reads the clone through an import hook, is used.
    """
    with tempfile.TemporaryDirectory(dir=ROOT / ".venv") as folder:
        try:
            Path(folder, "link").symlink_to(__file__)
        except OSError:
            return "lenient"
    return "strict"


def install(extras: str) -> None:
    """The install reads the clone's own files, so it is repeated only when the list of files or needs changes."""
    if not BIN.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    mode = editable_mode()
    paths = (path for folder in SOURCES for path in (ROOT / folder).rglob("*.*"))
    files = sorted(str(path) for path in paths if "__pycache__" not in path.parts)
    wanted = "\n".join([mode, (ROOT / "pyproject.toml").read_text(encoding="utf-8"), *files])
    stamp = ROOT / ".venv" / f"installed{extras}"
    has_links = mode == "lenient" or (ROOT / "build").exists()
    if has_links and stamp.exists() and stamp.read_text(encoding="utf-8") == wanted:
        return
    print("Installing into .venv ...", file=sys.stderr)
    editable = ["--editable", f".{extras}", "--config-settings", f"editable_mode={mode}"]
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
