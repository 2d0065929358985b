"""Dataset folders: written all or nothing, read back exactly, and imported from the command line."""

import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner
from vendor_files import adjusted_close, company, split_adjusted, true_growth, yfinance

from nextopen import DataError, import_data, read_dataset, synthetic, write_dataset
from nextopen.cli import app
from nextopen.feeds import file_on_disk
from nextopen.feeds.names import TABLES
from nextopen.market.dataset import Text

BARS = "date,symbol,open,high,low,close\n2024-01-02,NA,1,3,1,2\n2024-01-02,0050,,4,3,3.5\n"


@pytest.fixture(scope="module")
def market():
    return synthetic(12, 200, seed=3)


def columns(table):
    found = {field.name: getattr(table, field.name) for field in fields(table) if field.name != "origin"}
    found |= found.pop("values", {}) | found.pop("labels", {})
    return {name: np.array(c.tolist()) if isinstance(c, Text) else c for name, c in found.items() if c is not None}


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("ending", ["parquet", "csv", "csv.gz"])
def test_every_table_comes_back_exactly(tmp_path, market, ending):
    about = replace(market.about, closures=("2025-01-09",), notes=("A note.",), extra={"fetch": {"symbols": ["A"]}})
    about = replace(about, basis="recovered", ids=("A@2000-01-03", "7"))
    write_dataset(replace(market, about=about), tmp_path)
    for name in TABLES if ending != "parquet" else ():
        pd.DataFrame(columns(getattr(market, name))).to_csv(tmp_path / f"{name}.{ending}", index=False)
        (tmp_path / f"{name}.parquet").unlink()
    again = read_dataset(tmp_path)
    assert again.about == replace(about, name=str(tmp_path))
    for name in TABLES:
        np.testing.assert_equal(columns(getattr(again, name)), columns(getattr(market, name)))


def test_reading_and_writing_never_imports_pandas(tmp_path):
    (tmp_path / "bars.csv").write_text(BARS)
    (tmp_path / "actions.csv").write_text("date,symbol,kind,ratio,amount\n2024-01-03,NA,SPLIT,2\n")
    (tmp_path / "targets.csv").write_text("Not a table of the dataset.")
    code = (
        "import sys; from nextopen import read_dataset, write_dataset;"
        "write_dataset(read_dataset(sys.argv[1]), sys.argv[2]);"
        "sets = [read_dataset(folder) for folder in sys.argv[1:]];"
        "print({(*s.bars.symbol.tolist(), s.bars.high[1].item(), s.actions.kind[0]) for s in sets},"
        "'pandas' in sys.modules)"
    )
    assert python(code, tmp_path, tmp_path / "copy").stdout == "{('NA', '0050', 4.0, 'split')} False\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("dataset.toml", "format = 3", "format 3, from a newer Nextopen"),
        ("dataset.toml", "basis = 'raw'", "basis must be one of as-traded"),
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
        # Between the two renames.
        "rename = Path.rename; Path.rename = lambda old, new: (rename(old, new), os._exit(9))",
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


def test_a_failed_rename_puts_the_old_dataset_back(tmp_path, market, monkeypatch):
    write_dataset(market, tmp_path / "data")
    rename = Path.rename
    monkeypatch.setattr(
        Path, "rename", lambda old, new: rename(old.with_name("gone") if "draft" in str(old) else old, new)
    )
    with pytest.raises(DataError, match="cannot write"):
        write_dataset(synthetic(3, 9), tmp_path / "data")
    assert os.listdir(tmp_path) == ["data"]
    np.testing.assert_array_equal(read_dataset(tmp_path / "data").bars.close, market.bars.close)


def test_a_format_1_dataset_is_read_whole_and_left_alone(tmp_path):
    old = shutil.copytree(Path(__file__).parents[1] / "fixtures/v1/dataset", tmp_path / "old")
    before = {path: path.read_bytes() for path in old.iterdir()}
    dataset = read_dataset(old)
    assert {path: path.read_bytes() for path in old.iterdir()} == before
    assert (dataset.about.basis, dataset.about.calendar, dataset.about.extra) == ("as-traded", "24/5", {})
    new = write_dataset(dataset, tmp_path / "new")
    assert (new / "dataset.toml").read_text().startswith("format = 2\n")
    for name in ("bars", "actions", "members", "characteristics"):
        pd.testing.assert_frame_equal(
            *(pd.read_parquet(f / f"{name}.parquet") for f in (old, new)), check_categorical=False
        )


@pytest.mark.parametrize(
    ("line", "basis"),
    [
        ('notes = ["r.csv: total returns, written as fractions; they become closes from 100."]', "index"),
        ('notes = ["a.csv: with no split or dividend to go by, prices are taken to be adjusted"]', "adjusted"),
        ('notes = ["a.csv: dividends recovered from the adjusted close: 3."]', "recovered"),
        ('source = "yahoo"', "recovered"),
        ('notes = ["a.csv: prices are as traded, with the actions listed."]', "as-traded"),
    ],
)
def test_the_basis_of_a_format_1_dataset_comes_from_its_notes(tmp_path, line, basis):
    (tmp_path / "bars.csv").write_text(BARS)
    (tmp_path / "dataset.toml").write_text(f"format = 1\n{line}")
    assert read_dataset(tmp_path).about.basis == basis


def test_a_rescale_and_an_action_without_bars_pass_through(tmp_path):
    (tmp_path / "bars.csv").write_text(BARS)
    (tmp_path / "actions.csv").write_text(
        "date,symbol,kind,ratio\n2024-01-02,NA,rescale,1.0042\n2024-01-02,GONE,split,2"
    )
    actions = read_dataset(write_dataset(read_dataset(tmp_path), tmp_path / "copy")).actions
    assert (actions.kind.tolist(), actions.ratio.tolist()) == (["rescale", "split"], ["1.0042", "2"])


TRUE = company(0, splits=(2, 7))
BASES = {
    "listed actions": ("as-traded", TRUE),
    "listed actions and an adjusted close": ("as-traded", TRUE.assign(adj_close=adjusted_close(TRUE))),
    "an adjusted close alone": ("recovered", TRUE[["open", "close"]].assign(adj_close=adjusted_close(TRUE))),
    "yfinance": ("recovered", yfinance(TRUE)),
    "yfinance, adjusted in full": ("adjusted", yfinance(TRUE, auto_adjust=True)),
    "bare prices": ("adjusted", split_adjusted(TRUE)[["open", "close"]]),
    "bare prices with symbols": ("adjusted", split_adjusted(TRUE)[["open", "close"]].assign(symbol="X")),
    "returns": ("index", (true_growth(TRUE) - 1).to_frame("return")),
}


@pytest.mark.parametrize("layout", BASES)
def test_a_source_has_one_basis_however_few_its_days_and_each_bar_knows_its_file(tmp_path, layout):
    basis, frame = BASES[layout]
    for days in (1, 2, 5, 100, 500):
        files = {symbol: tmp_path / f"{symbol}.csv" for symbol in "AB"}
        for symbol, file in files.items():
            frame[:days].replace("X", symbol).to_csv(file)
        dataset = read_dataset(tmp_path)
        assert dataset.about.basis == basis
        assert [files[s] for s in dataset.bars.symbol.tolist()] == list(map(Path, dataset.bars.origin.files.tolist()))
        assert file_on_disk(read_dataset(files["A"]).bars.origin.file) == files["A"]


def test_the_file_on_disk_of_a_sheet_or_a_member_of_a_zip(tmp_path):
    TRUE[:5].to_excel(tmp_path / "A.xlsx", sheet_name="Prices")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("inner/B.csv", TRUE[:5].to_csv())
    names = read_dataset([tmp_path, {"C": TRUE[:5]}]).bars.origin.files.names
    assert set(map(file_on_disk, names)) == {tmp_path / "A.xlsx", tmp_path / "all.zip", None}


def test_importing_again_keeps_the_calendar_and_closures(tmp_path):
    import_data(TRUE[:5], out=(out := tmp_path / "out"))
    typed = (
        (out / "dataset.toml").read_text().replace("XNYS", "XLON").replace("closures = []", "closures = [2024-07-30]")
    )
    (out / "dataset.toml").write_text(typed)
    for options, calendar in ({}, "XLON"), ({"calendar": "XNYS"}, "XNYS"):
        import_data(TRUE[:6], out=out, **options)
        about = read_dataset(out).about
        assert (about.calendar, about.closures) == (calendar, ("2024-07-30",))


def test_a_synthetic_market_replaces_only_another(tmp_path):
    command = ["data", "synth", str(tmp_path / "out"), "--assets", "5", "--days", "20"]
    assert [CliRunner().invoke(app, command).exit_code for _ in range(2)] == [0, 0]
    assert import_data(TRUE[:5], out=tmp_path / "out").about.calendar == "XNYS"
    assert "not synthetic" in str(CliRunner().invoke(app, command).exception)
    assert len(read_dataset(tmp_path / "out").bars.date) == 5
