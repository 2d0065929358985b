"""Files as people save them give the clean result, or a refusal that names the row."""

import datetime
import gzip
import random
import re

import pytest
from vendor_files import bars_of

from nextopen import DataError, read_dataset
from nextopen.feeds import read_weights
from nextopen.market.market import Market

ROWS = [
    ("2024-01-02", "0050", 1234.5, 1240.25),
    ("2024-01-03", "0050", 1241.5, 1250.75),
    ("2024-01-16", "0050", 1251.5, 1210.125),
    ("2024-01-02", "NA", 10.5, 10.25),
    ("2024-01-03", "NA", 10.3, 10.75),
    ("2024-01-16", "NA", 10.8, 10.125),
]


def european(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


DATES = [
    *("%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"),
    *("%m/%d/%y", "%d%b%Y", "%a, %d %b %Y", "%m/%d/%Y 4:00:00 PM", "%Y-%m-%dT00:00:00.000Z", "%Y年%m月%d日"),
    *("%Y-%m-%d 00:00:00+09:00", "%Y-%m-%d 23:30:00-05:00"),
    lambda day: str((day - datetime.datetime(1899, 12, 30)).days),
    lambda day: str(int(day.replace(tzinfo=datetime.UTC).timestamp())),
    lambda day: str(int(day.replace(tzinfo=datetime.UTC).timestamp() * 1000)),
]
NUMBERS = [
    *(str, "{:,}".format, "${:,}".format, "{:e}".format, " {} ".format, "{} USD".format, european),
    lambda number: european(number).replace(".", "\u00a0") + " €",
    lambda number: str(number).replace(".", ","),
]
ABOVE = [[], [["Prices"], []], [["Exported", "2024-02-01"], ["By", "me"], []], [["# a note, with a comma"]]]
BELOW = [[], [[], []], [["Source: my broker"]], [["Total", "", "1", "2"]], [["", "", "", ""]]]


def as_saved(rng, header):
    """The rows under `header`, with a random choice for each thing that differs between people's files."""
    date, number, separator = rng.choice(DATES), rng.choice(NUMBERS), rng.choice(",;\t|")
    spell = date if callable(date) else lambda day: day.strftime(date)
    rows = [[spell(datetime.datetime.fromisoformat(d)), s, number(o), number(c)] for d, s, o, c in ROWS]
    rows = rows[:: rng.choice((1, -1))]
    if rng.random() < 0.3:
        rows.insert(
            rng.randrange(6),
            rng.choice(
                ([], ["", "", "", ""], ["   "], [rows[0][0], rows[0][1], "null", "null"])[: 3 + ("close" in header)]
            ),
        )
    order = rng.sample(range(4), 4)
    case, quote_all = rng.choice((str.lower, str.upper, str.title)), rng.random() < 0.2
    table = [[row[place] for place in order] if len(row) == 4 else row for row in [list(map(case, header)), *rows]]
    lines = [
        separator.join(f'"{cell}"' if quote_all or separator in cell else cell for cell in row)
        for row in (*rng.choice(ABOVE), *table, *rng.choice(BELOW))
    ]
    ending = rng.choice(("\n", "\r\n", "\r"))
    return (rng.choice(("", "\ufeff")) + ending.join(lines) + rng.choice(("", ending))).encode()


def rows_of(dataset):
    return list(bars_of(dataset).itertuples(index=False, name=None))


def test_bars_as_people_save_them(tmp_path, monkeypatch):
    for seed in range(200):
        monkeypatch.setattr("nextopen.feeds.opening.MAP_FROM", seed % 2 * 10**6)  # as if large, or not
        (file := tmp_path / "prices.csv").write_bytes(
            as_saved(random.Random(seed), ["date", "symbol", "open", "close"])
        )
        assert rows_of(read_dataset(file)) == ROWS, seed


def test_weights_as_people_save_them(tmp_path):
    for seed in range(100):
        (file := tmp_path / "w.csv").write_bytes(as_saved(random.Random(seed), ["date", "symbol", "score", "weight"]))
        table = read_weights(file)
        found = zip(table.symbol.tolist(), table.date.astype(str).tolist(), table.weight.tolist(), strict=True)
        assert sorted(found) == [(symbol, date, weight) for date, symbol, _, weight in ROWS], seed


def test_damage_is_refused_or_stays_within_its_own_rows(tmp_path):
    junk = [b"", b'"', b",", b";", b"\n", b"\0", b"\xff", b"-", b"e999", b"x", b" ", b"%", b"(", b":", b"99999999999"]
    refused = 0
    for seed in range(400):
        rng = random.Random(seed)
        content = as_saved(rng, ["date", "symbol", "open", "close"])
        at = rng.randrange(len(content))
        (file := tmp_path / "prices.csv").write_bytes(
            content[:at] + rng.choice(junk) + content[at + rng.randrange(3) :]
        )
        try:
            Market(dataset := read_dataset(file))
        except DataError as error:
            assert "prices.csv" in str(error), seed
            refused += 1
        else:
            closes = {(date, close) for date, *_, close in rows_of(dataset)}
            assert len(closes & {(date, close) for date, *_, close in ROWS}) >= len(ROWS) - 1, seed
    assert 100 < refused < 350


def read(folder, text, **options):
    (file := folder / "X.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_dataset(file, **options)


@pytest.mark.parametrize(
    ("text", "option", "last"),
    [
        ("date,close\n01/02/2024,1\n01/03/2024,2\n", "dates=day-first", ("2024-03-01", 2)),
        ("date,close\n01.02.2024,1\n01.03.2024,2\n", "dates=month-first", ("2024-01-03", 2)),
        ("date,close\n24-01-16,1\n24-01-17,2\n", "dates=%y-%m-%d", ("2024-01-17", 2)),
        ('date,close\n2024-01-02,"1,234"\n', "decimal=comma", ("2024-01-02", 1.234)),
        ("date;close\n2024-01-02;1.234\n", "decimal=comma", ("2024-01-02", 1234)),
        ("date,close\n2024-01-14T15:00:00Z,1\n", "timezone=Asia/Tokyo", ("2024-01-15", 1)),
        ("date,close,note\n2024-01-02,1,é\n".encode("cp1252"), "encoding=cp1252", ("2024-01-02", 1)),
        ("date,close\n2024-01-02,1\n".encode("utf-16"), "encoding=utf-16", ("2024-01-02", 1)),
        ("2024-01-02,1,2\n2024-01-03,2,3\n", "header=date,open,close", ("2024-01-03", 3)),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_option_that_settles_it(tmp_path, text, option, last):
    with pytest.raises(DataError, match=f"--read .*{re.escape(option)}"):
        read(tmp_path, text)
    bars = read(tmp_path, text, **dict([option.split("=")])).bars
    assert (str(bars.date[-1]), bars.close[-1]) == last


def test_the_weights_message_names_a_parameter(tmp_path):
    (file := tmp_path / "w.csv").write_text("date,symbol,weight\n01/02/2024,A,1\n")
    with pytest.raises(DataError, match="the parameter dates=day-first"):
        read_weights(file)


TOP = "My prices\n\ndate,symbol,open,close,note\n2024-01-02,A,1.5,1.5,\n\n,,,,\n"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2024-02-30,A,1,1,", "date '2024-02-30' is not a date"),
        ("0224-02-03,A,1,1,", "is not between"),
        (",A,1,1,", "the date is empty"),
        ("2024-01-03,A,1,#DIV/0!,", "close '#DIV/0!' is not a number"),
        ('2024-01-03,A,1,"1,5",', "is not a number"),
        ("2024-01-03,A,1,inf,", "close is infinite"),
        ("2024-01-03,A,1,0,", "above zero"),
        ("2024-01-03,A,1", "3 cells"),
        ("2024-01-03,A,1,5,1,5", "6 cells"),
        ('2024-01-03,A,1,1,"open', "quote"),
        ("2024-01-03,A\x1b[0m,1,1,", "control character"),
        ("2024-01-02,A,1.5,2,", "conflicts with .*row 4"),
    ],
)
def test_a_bad_row_is_named_as_a_spreadsheet_numbers_it(tmp_path, row, cause):
    with pytest.raises(DataError, match=f"X.csv, row 7: .*{cause}"):
        Market(read(tmp_path, f"{TOP}{row}\n2024-01-04,A,1.5,1.5,\n"))


@pytest.mark.parametrize(
    "header", ["date,symbol,open", "date,open,high,low,volume", "symbol,open,close", "date,close,close"]
)
def test_a_missing_or_doubled_column_is_refused(tmp_path, header):
    cells = {"date": "2024-01-02", "symbol": "A"}
    with pytest.raises(DataError, match=r"X.csv, row 1: (no column|two columns)"):
        read(tmp_path, header + "\n" + ",".join(cells.get(name, "1") for name in header.split(",")))


@pytest.mark.parametrize("map_from", [1, 10**6])
def test_files_joined_end_to_end_keep_their_row_numbers(tmp_path, monkeypatch, map_from):
    monkeypatch.setattr("nextopen.feeds.opening.MAP_FROM", map_from)
    bars = read(tmp_path, "date,close\n2024-01-02,1\n\ndate,close\n2024-01-03,2\n").bars
    assert (bars.close.tolist(), bars.origin.row(1)) == ([1, 2], 5)


def test_letter_case_joins_symbols_unless_both_trade(tmp_path):
    text = "date,symbol,close\n2024-01-02,abc,1\n2024-01-03,ABC,1\n2024-01-02,BCpC,1\n2024-01-02,BCPC,2\n"
    assert read(tmp_path, text).bars.symbol.tolist() == ["ABC", "ABC", "BCpC", "BCPC"]


@pytest.mark.parametrize("name", ["x.csv.gz", "x.zip", "x.xlsx", "x.parquet", "x.json", "x.feather", "x.xls", "x.csv"])
def test_a_broken_container_is_refused(tmp_path, name):
    for content in (b"", gzip.compress(b"date,close\n" * 99)[:30], b"PK\x03\x04" + bytes(range(256)), b"[" * 10**5):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(DataError, match=name):
            read_dataset(tmp_path / name)


def test_a_file_that_unpacks_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("nextopen.feeds.opening.MAX_BYTES", 1000)
    (tmp_path / "x.csv.gz").write_bytes(gzip.compress(b"date,close\n" + b"2024-01-02,1\n" * 999))
    with pytest.raises(DataError, match="more than"):
        read_dataset(tmp_path / "x.csv.gz")


def test_a_file_parsed_in_pieces_keeps_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("nextopen.feeds.formats.delimited.PIECE", 1)
    # Early rows are the longest, so the first guess at the number of rows is too low.
    lines = [f"2024-01-02,S{row % 700},{row + 1}," + ("x" * 90 if row < 200 else "") for row in range(5000)]
    for note in ("", '"two\nlines"'):
        bars = read(
            tmp_path, "\n".join(["date,symbol,close,note", *(line + note * line.endswith(",") for line in lines)])
        ).bars
        assert bars.close.tolist() == list(range(1, 5001))
        assert bars.symbol.tolist() == [f"S{row % 700}" for row in range(5000)]
