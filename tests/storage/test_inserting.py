"""The quick ways of storing rows store the same rows."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import nextopen
from nextopen.storage.inserting import insert_columns


@pytest.mark.parametrize("seed", range(30))
def test_any_mix_of_steady_and_changing_columns_is_inserted_as_given(seed):
    rng = np.random.default_rng(seed)
    size = rng.choice([0, 1, 2, 70, 3000])
    columns = {"constant": 7}
    for name in "abcd":
        values = rng.choice([np.nan, -1.5, 0, 2, 1e300], size + 1)
        columns[name] = values[np.cumsum(rng.random(size) < rng.choice([0, 0.02, 1]))]
    with closing(sqlite3.connect(":memory:")) as driver:
        driver.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, int(rng.choice([20, 999, 32766])))
        driver.execute("CREATE TABLE t (a FLOAT, b FLOAT, constant INTEGER, c FLOAT, d FLOAT)")
        insert_columns(driver, "t", columns)
        stored = driver.execute(f"SELECT {', '.join(columns)} FROM t ORDER BY rowid").fetchall()
    expected = np.column_stack(np.broadcast_arrays(*columns.values()))
    np.testing.assert_array_equal(np.array(stored, float).reshape(-1, 5), expected)


def test_datasets_whose_listings_share_a_block_keep_their_own_prices(tmp_path):
    db = tmp_path / "runs.db"
    datasets = {name: nextopen.synthetic(11, 60, seed, turnover=2) for seed, name in enumerate("ab")}
    for name, data in datasets.items():
        nextopen.replay(data, "hold", name=name, db=db)
    for name, data in datasets.items():
        bars = data.bars
        given = pd.DataFrame({"date": bars.date.astype(str), "symbol": bars.symbol.tolist()})
        given = given.assign(open=bars.open, close=bars.close).sort_values(["date", "symbol"], ignore_index=True)
        query = "SELECT date || '' AS day, symbol, open, close FROM prices WHERE run = ? ORDER BY 1, 2"
        pd.testing.assert_frame_equal(nextopen.sql(query, [name], db), given.rename(columns={"date": "day"}))


@pytest.mark.parametrize(("keep", "page_size"), [("all", 65536), ("equity", 16384)])
def test_only_a_database_that_begins_with_many_fills_has_large_pages(keep, page_size, tmp_path):
    data, db = nextopen.synthetic(300, 1700, events=False), tmp_path / "runs.db"
    stored, in_memory = (nextopen.replay(data, "equal", keep=keep, db=place) for place in (db, None))
    assert not sum(log.stat().st_size for log in tmp_path.glob("*-wal"))
    pd.testing.assert_frame_equal(stored.fills, in_memory.fills)
    with closing(sqlite3.connect(db)) as driver:
        assert driver.execute("SELECT * FROM pragma_page_size, pragma_quick_check").fetchall() == [(page_size, "ok")]
