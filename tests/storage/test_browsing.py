"""`nextopen browse`, on a free port of this machine."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import nextopen
from nextopen.storage.browsing import cookbook

httpx, _ = pytest.importorskip("httpx"), pytest.importorskip("datasette")

ROOT = Path(__file__).parents[2]


@contextmanager
def browsing(db):
    command = [sys.executable, "-m", "nextopen", "browse", "--port", "0", "--db", db]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.terminate()


class Talker(nextopen.Agent):
    def on_close(self, day):
        day.log("draw", day.rng.random())
        return day.rng.normal(0.05, 0.1, len(day.symbols))


def test_it_hides_internal_tables_runs_the_cookbook_and_cannot_write(tmp_path):
    db = tmp_path / "odd #name?.db"
    nextopen.replay(nextopen.synthetic(8, 150), ["equal", Talker], volume_cap=0.001, db=db)
    before = db.read_bytes()
    with browsing(db) as client:
        home = client.get("/nextopen.json").json()
        assert {table["name"] for table in home["tables"] if not table["hidden"]} == {"runs", "sweeps"}
        assert {"trades", "holdings", "fills"} <= {view["name"] for view in home["views"]}
        assert [query["title"] for query in home["queries"]] == list(cookbook())
        assert [
            one["name"] for one in home["queries"] if not client.get(f"/nextopen/{one['name']}.json").json()["rows"]
        ] == []
        assert client.get("/nextopen/long-against-short.json?run=equal").json()["rows"][0][0] == "long"
        assert "Talker" in client.get("/nextopen/holdings?run=Talker").text
        assert client.get("/nextopen.json", params={"sql": "select median(1)"}).json()["rows"] == [[1]]
        assert client.get("/nextopen.json", params={"sql": "with x as (select 1) delete from runs"}).status_code == 400
        assert client.get("/nextopen", headers={"Host": "another.test"}).status_code == 403
    assert db.read_bytes() == before and [path.name for path in tmp_path.glob("*.db")] == [db.name]


def test_it_opens_a_database_of_format_1_without_changing_it(tmp_path):
    db = Path(shutil.copy(ROOT / "tests" / "fixtures" / "v1" / "runs.db", tmp_path))
    before = db.read_bytes()
    with browsing(db) as client:
        assert client.get("/nextopen/what-made-and-lost-the-most.json?run=meta").json()["rows"]
        assert client.get("/nextopen/fills.json").json()["rows"]
    assert db.read_bytes() == before


def test_the_cookbooks_page_has_the_same_queries():
    examples = {"run": "'bandit'", "other": "'equal'", "date": "'2000-06-14'", "symbol": "'AAA'"}
    page = (ROOT / "docs" / "cookbook.md").read_text("utf-8")
    shown = dict(re.findall(r"(?m)^## (.+)\n(?s:.*?)```sql\n((?s:.*?))\n```", page))
    assert shown == {
        title: re.sub(r":(run|other|date|symbol)\b", lambda match: examples[match[1]], query)
        for title, query in cookbook().items()
    }
