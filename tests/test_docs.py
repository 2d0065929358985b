"""Every example in the docs runs. A page's blocks run in order, in one empty folder and one process.

`python` blocks share a namespace, `sh` lines are nextopen commands, and `sql` blocks must return rows. A block is
written to a file instead if its first line is `# name.ext` or its fence has `title="name"`.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_page(page):
    import nextopen
    from nextopen.cli import main

    namespace = {"__name__": "__main__"}
    sys.path.insert(0, "")  # as at a user's prompt
    for language, title, body in re.findall(
        r'^```(\w+)(?: title="(.+)")?\n((?s:.*?))^```', page.read_text("utf-8"), re.M
    ):
        print(body, flush=True)
        if name := title or "".join(re.findall(r"\A# ([\w/-]+\.\w+)\n", body)):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(body, "utf-8")
        elif language == "python":
            exec(body, namespace)
        elif language == "sql":
            assert not nextopen.sql(body).empty
        elif language == "sh":
            for sys.argv in filter(None, (shlex.split(line, True) for line in body.replace("\\\n", " ").splitlines())):
                assert sys.argv[0] == "nextopen"
                with pytest.raises(SystemExit) as exit:
                    main()
                assert not exit.value.code, exit.value.code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    if re.search(r"^```(python|sh|sql)", page.read_text("utf-8"), re.M):
        done = subprocess.run([sys.executable, __file__, page], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-1500:] + done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text("utf-8")


def test_every_setting_and_view_is_documented():
    from nextopen import Settings
    from nextopen.storage.views import VIEWS

    for names, page in ((Settings.model_fields, "replay.md"), (VIEWS, "sql.md")):
        assert [name for name in names if f"`{name}`" not in (ROOT / "docs" / page).read_text("utf-8")] == []


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
