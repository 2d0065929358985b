"""From a user's files to typed tables."""

from __future__ import annotations

import re
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq

from nextopen.market.dataset import (
    About,
    ActionTable,
    BarTable,
    CharacteristicTable,
    Dataset,
    Dates,
    Floats,
    MemberTable,
    Origin,
    Text,
)
from nextopen.market.errors import DataError
from nextopen.market.files.arrow import NAT, to_dates, to_floats, to_text
from nextopen.market.files.folder import MANIFEST, TABLES, parse_about

TEXT = ("symbol", "id", "kind", "ratio", "other")
DATES = ("date", "start", "end", "pay_date")


@dataclass(frozen=True)
class WeightTable:
    """Target weights by decision day."""

    date: Dates
    symbol: Text
    weight: Floats
    origin: Origin = Origin("weights")


def _columns(path: Path, required: tuple[str, ...], skip: tuple[str, ...] = ()) -> dict[str, Any]:
    words = pa.dictionary(pa.int32(), pa.string())
    try:
        if path.suffix == ".parquet":
            file = pq.ParquetFile(path)
            table = file.read([name for name in file.schema_arrow.names if name not in skip])
        else:
            types = dict.fromkeys(TEXT, words) | dict.fromkeys(DATES, pa.date32())
            table = csv.read_csv(path, convert_options=csv.ConvertOptions(column_types=types))
        columns: dict[str, Any] = {"origin": Origin(str(path))}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if name in TEXT:
                text = to_text(column if column.type == words else column.cast(pa.string()).dictionary_encode())
                columns[name] = Text(text.codes, [(n or "").lower() if name == "kind" else n or "" for n in text.names])
            elif name in DATES:
                columns[name] = to_dates(column if column.type == pa.date32() else column.cast(pa.date32()))
            elif name not in skip:
                columns[name] = to_floats(column if column.type == pa.float64() else column.cast(pa.float64()))
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path}: {error}") from None
    if missing := [name for name in required if name not in columns]:
        raise DataError(f"{path}, row 1: no column {missing[0]}")
    return columns


def _french(path: Path, table: str) -> Dataset:
    archive = zipfile.ZipFile(path) if path.suffix == ".zip" else None
    text = (archive.read(archive.namelist()[0]) if archive else path.read_bytes()).decode()
    blocks = re.findall(r"^(.*)\n(,.*)\n((?: *\d.*\n?)+)", "\n" + text.replace("\r", ""), re.M)
    _, header, body = next(block for block in blocks if table.lower() in block[0].lower())
    cells = np.loadtxt(body.splitlines(), delimiter=",")
    stamps = [str(int(stamp)) for stamp in cells[:, 0]]
    dates = np.array([f"{s[:4]}-{s[4:6]}-{s[6:]}".rstrip("-") for s in stamps], "datetime64")
    dates = (np.append(dates[0] - 1, dates) + 1).astype("datetime64[D]") - 1
    known = cells[:, 1:] > -99.99
    closes = 100 * np.cumprod(np.insert(np.where(known, 1 + cells[:, 1:] / 100, 1), 0, 1, axis=0), axis=0)
    day, asset = np.nonzero(np.insert(known, 0, False, axis=0) | np.insert(known, len(known), False, axis=0))
    symbols = Text(asset.astype(np.int32), [name.strip() for name in header.split(",")[1:]])
    return Dataset(BarTable(dates[day], symbols, None, closes[day, asset]), about=About(name=str(path)))


def read_dataset(source: Any, *, lean: bool = False, **options: Any) -> Dataset:
    """Read a dataset folder or a file of the French library. `lean` skips highs and lows."""
    if isinstance(source, Dataset):
        return source
    folder = Path(source)
    if folder.is_file():
        return _french(folder, options.get("table", ""))
    paths = {path.name.split(".")[0]: path for path in folder.glob("*") if path.name.split(".")[0] in TABLES}
    if "bars" not in paths:
        raise DataError(f"{source}: no bars table")
    about = parse_about((folder / MANIFEST).read_bytes(), MANIFEST) if (folder / MANIFEST).exists() else About()
    bars = _columns(paths["bars"], ("date", "symbol", "close"), ("high", "low") if lean else ())
    dataset = Dataset(BarTable(**{"open": None} | bars), about=replace(about, name=str(source)))
    if "actions" in paths:
        columns = _columns(paths["actions"], ("date", "symbol", "kind"))
        size = len(columns["date"])
        blank = Text(np.zeros(size, np.int32), [""])
        empty = {"ratio": blank, "other": blank, "amount": np.full(size, np.nan), "pay_date": np.full(size, NAT)}
        dataset = replace(dataset, actions=ActionTable(**empty | columns))
    if "members" in paths:
        dataset = replace(dataset, members=MemberTable(**_columns(paths["members"], ("symbol", "start", "end"))))
    if "characteristics" in paths:
        values = _columns(paths["characteristics"], ("date", "symbol"))
        keys = {key: values.pop(key) for key in ("date", "symbol", "id", "origin") if key in values}
        dataset = replace(dataset, characteristics=CharacteristicTable(values=values, **keys))
    return dataset


def read_weights(path: Any, **options: Any) -> WeightTable:
    return WeightTable(**_columns(Path(path), ("date", "symbol", "weight")))
