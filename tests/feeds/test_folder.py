"""Dataset folders: written all or nothing, read back exactly, and imported from the command line."""

import os
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nextopen import DataError, read_dataset, synthetic, write_dataset
from nextopen.feeds import folder as folders
from nextopen.market.dataset import Text

BARS = "date,symbol,open,high,low,close\n2024-01-02,NA,1,3,1,2\n2024-01-02,0050,,4,3,3.5\n"


@pytest.fixture(scope="module")
def market():
    return synthetic(12, 200, seed=3)


def columns(table):
    found = {field.name: getattr(table, field.name) for field in fields(table) if field.name != "origin"}
    found |= found.pop("values", {})
    return {name: np.array(c.tolist()) if isinstance(c, Text) else c for name, c in found.items() if c is not None}


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("ending", ["parquet", "csv", "csv.gz"])
def test_every_table_comes_back_exactly(tmp_path, market, ending):
    about = replace(market.about, closures=("2025-01-09",), notes=("A note.",), extra={"fetch": {"symbols": ["A"]}})
    write_dataset(replace(market, about=about), tmp_path)
    for name in folders.TABLES if ending != "parquet" else ():
        pd.DataFrame(columns(getattr(market, name))).to_csv(tmp_path / f"{name}.{ending}", index=False)
        (tmp_path / f"{name}.parquet").unlink()
    again = read_dataset(tmp_path)
    assert again.about == replace(about, name=str(tmp_path))
    for name in folders.TABLES:
        np.testing.assert_equal(columns(getattr(again, name)), columns(getattr(market, name)))


def test_a_lean_read_skips_highs_and_lows_and_never_imports_pandas(tmp_path):
    (tmp_path / "bars.csv").write_text(BARS)
    (tmp_path / "actions.csv").write_text("date,symbol,kind,ratio,amount\n2024-01-03,NA,SPLIT,2\n")
    (tmp_path / "targets.csv").write_text("Not a table of the dataset.")
    code = (
        "import sys; from nextopen import read_dataset, write_dataset;"
        "write_dataset(read_dataset(sys.argv[1]), sys.argv[2]);"
        "sets = [read_dataset(folder, lean=True) for folder in sys.argv[1:]];"
        "print({(*s.bars.symbol.tolist(), s.bars.high, s.actions.kind[0]) for s in sets}, 'pandas' in sys.modules)"
    )
    assert python(code, tmp_path, tmp_path / "copy").stdout == "{('NA', '0050', None, 'split')} False\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("dataset.toml", "format = 2", "format 2 is newer"),
        ("dataset.toml", "format = ", "dataset.toml"),
        ("dataset.toml", "calendar = 5", "calendar must be written like"),
        ("bars.parquet", "", "two files for the table bars"),
        ("actions.csv", "date,symbol,ratio\n2024-01-02,NA,2", "actions.csv, row 1: no column 'kind'"),
    ],
)
def test_a_malformed_folder_is_refused(tmp_path, name, text, message):
    (tmp_path / "bars.csv").write_text(BARS)
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=message):
        read_dataset(tmp_path)


def test_tables_with_a_header_alone_are_empty(tmp_path):
    (tmp_path / "bars.csv").write_text(BARS)
    (tmp_path / "actions.csv").write_text("date,symbol,kind,ratio,amount,other,pay_date\n")
    (tmp_path / "characteristics.csv").write_text("date,symbol,shares")
    dataset = read_dataset(tmp_path)
    assert (dataset.actions, len(dataset.characteristics.date)) == (None, 0)


@pytest.mark.parametrize("names", [["thesis.tex"], ["bars.csv"], ["bars.parquet"], ["dataset.toml", "notes.txt"]])
def test_a_folder_of_other_things_is_never_replaced(tmp_path, market, names):
    for name in names:
        (tmp_path / name).write_text("")
    with pytest.raises(DataError, match="did not write"):
        write_dataset(market, tmp_path)
    assert sorted(os.listdir(tmp_path)) == names


def test_replacing_drops_the_old_tables_and_leaves_no_litter(tmp_path, market):
    write_dataset(market, tmp_path / "data")
    write_dataset(replace(market, actions=None), tmp_path / "data")
    assert read_dataset(tmp_path / "data").actions is None
    assert os.listdir(tmp_path) == ["data"]


@pytest.mark.parametrize(
    "death",
    [
        "os.fsync = lambda file: os._exit(9)",
        # Between the two renames of a system that cannot swap folders.
        "folder._exchange = lambda *paths: False; rename = Path.rename;"
        "Path.rename = lambda old, new: (rename(old, new), os._exit(9))",
    ],
)
def test_a_killed_writer_leaves_the_old_dataset(tmp_path, market, death):
    write_dataset(market, tmp_path / "data")
    code = (
        "import os, sys; from pathlib import Path; from nextopen import synthetic;"
        f"from nextopen.feeds import folder; {death}; folder.write_dataset(synthetic(3, 9), sys.argv[1])"
    )
    assert python(code, tmp_path / "data").returncode == 9
    np.testing.assert_array_equal(read_dataset(tmp_path / "data").bars.close, market.bars.close)
    write_dataset(synthetic(3, 9), tmp_path / "data")
    assert os.listdir(tmp_path) == ["data"]


def test_the_command_says_what_it_understood(tmp_path):
    def run(*arguments):
        command = [Path(sys.executable).with_name("nextopen"), "data", "import", "abc.csv", "--out", "out", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "abc.csv").write_text("Date,Open,Close,Split\n01/02/2024,50,50,1\n02/02/2024,50,51,2\n")
    refused = run()
    assert (refused.returncode, refused.stdout, os.listdir(tmp_path)) == (1, "", ["abc.csv"])
    assert refused.stderr.startswith("Error: abc.csv, row 2: date '01/02/2024' could be day-first")
    said = run("--read", "dates=day-first").stdout
    for part in ("1 (ABC)", "2024-02-01 to 2024-02-02", "adjusted for, undone: 1", "Actions: 1 split"):
        assert part in said
    assert read_dataset(tmp_path / "out").bars.close.tolist() == [100, 51]
