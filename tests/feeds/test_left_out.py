"""A few faulty symbols do not block the rest, and are never left out in silence."""

import pandas as pd
import pytest
from typer.testing import CliRunner

from nextopen import DataError, import_data, paper, read_dataset, replay, sql
from nextopen.cli import app

HEADER = "Date,Open,Close,Adj Close,Dividends\n"
SOUND = HEADER + "".join(f"2024-06-0{day},30,30,30,0\n" for day in range(3, 8))
FAULTY = {
    "CLASH": SOUND + "2024-06-04,31,31,31,0\n",
    "DATE": SOUND.replace("06-05", "06-55"),
    "ERROR": '{"Note": "Too many requests"}',
    "HEAD": HEADER,
    "MINUS": SOUND.replace("05,30,30", "05,30,-30"),
    "ODD": SOUND.replace("30,0\n", "28,0\n", 2).replace("05,30,30,30,0", "05,30,30,30,0.9"),
    "WORD": SOUND.replace("05,30,30", "05,30,x"),
}


def folder_of(path, sound, faulty):
    (path / "in").mkdir()
    for name, text in ({f"S{number:02}": SOUND for number in range(sound)} | faulty).items():
        (path / "in" / f"{name}.csv").write_text(text)
    return path / "in"


def test_the_dataset_and_every_run_name_what_was_left_out(tmp_path):
    source = folder_of(tmp_path, 20, FAULTY)
    said = CliRunner().invoke(app, ["data", "import", str(source), "--out", str(tmp_path / "out")]).stdout
    dataset = read_dataset(tmp_path / "out")
    assert (len(dataset.bars.symbol.used_names()), set(dataset.about.left_out), dataset.actions) == (
        20,
        set(FAULTY),
        None,
    )
    assert all(
        f"{symbol}.csv" in why and f"Left out {symbol}: " in said for symbol, why in dataset.about.left_out.items()
    )
    for data in (tmp_path / "out", source):
        caveats = replay(data, "equal").sql("select caveats from runs").caveats[0]
        assert all(symbol in caveats for symbol in FAULTY)
    (source / "ODD.csv").write_text(SOUND)
    assert "ODD" not in import_data(tmp_path / "out", source / "ODD.csv", out=tmp_path / "out").about.left_out


@pytest.mark.parametrize(("sound", "options"), [(20, ["--strict"]), (5, [])])
def test_strict_or_too_many_refuses_with_every_fault(tmp_path, sound, options):
    command = ["data", "import", str(folder_of(tmp_path, sound, FAULTY)), "--out", str(tmp_path / "out"), *options]
    lines = str(CliRunner().invoke(app, command).exception).splitlines()
    assert len(lines) == len(FAULTY) and all(any(f"{symbol}.csv" in line for line in lines) for symbol in FAULTY)
    assert not (tmp_path / "out").exists()


def test_files_with_no_rows_never_count_as_too_many(tmp_path):
    assert list(read_dataset(folder_of(tmp_path, 1, {"A": HEADER, "B": HEADER, "C": ""})).about.left_out) == list("ABC")


def test_a_broken_file_of_one_symbols_actions_takes_that_symbol_with_it(tmp_path):
    source = folder_of(tmp_path, 4, {"S01_dividends": "Date,Dividends\n2024-06-04,x\n"})
    assert read_dataset(source).bars.symbol.used_names() == {"S00", "S02", "S03"}


@pytest.mark.parametrize("name", ["dividends", "members", "fundamentals"])
def test_a_broken_table_about_all_symbols_is_refused(tmp_path, name):
    with pytest.raises(DataError, match=f"{name}.csv"):
        read_dataset(folder_of(tmp_path, 20, {name: "date,symbol,dividend\n2024-66-04,S01,1\n"}))


def test_faulty_symbols_in_one_long_table(tmp_path):
    frame = pd.DataFrame({"date": "2024-06-03", "symbol": [*"ABCDEFGH", "A"], "close": [1, -2, 3, 4, 5, 6, 7, 8, 9]})
    dataset = import_data(frame, out=tmp_path / "out")
    assert (sorted(dataset.about.left_out), dataset.bars.symbol.used_names()) == (["A", "B"], set("CDEFGH"))
    with pytest.raises(DataError, match="row 3"):
        import_data({"bars": frame}, out=tmp_path / "out")


def test_a_paper_account_waits_for_a_known_symbol_that_is_left_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = folder_of(tmp_path, 4, {"A": SOUND})
    paper.start("a", source, "equal", start="2024-06-03", cash=1000, cost_bps=0)
    paper.run()
    (source / "A.csv").write_text(FAULTY["WORD"])
    (job,) = paper.run()
    assert "A.csv, row 4" in job.detail
    (source / "A.csv").write_text(SOUND)
    paper.run()
    assert sql("SELECT * FROM corrections").empty and len(sql("SELECT * FROM fills")) == 5
