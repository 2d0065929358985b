"""What the names of columns and files mean. A column's meaning, such as `close` or `adj_close`, is its role.

Both `formats` and `layouts` use these: a header row is recognised by the roles that it names.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Mapping
from functools import lru_cache

# Beside one of these, a plain `close` is the adjusted one.
UNADJUSTED = "closeunadj closeunadjusted unadjustedclose unadjclose rawclose uclose"
# Headers in lower case, without accents or punctuation. Where a table has two of one meaning, the earlier name wins.
NAMES = {
    "date": "date exdate exdividenddate exeffdate executiondate tradedate tradingdate dlycaldt mthcaldt caldt datetime"
    " timestamp dates day session pricedate effectivedate asof asofdate yyyymmdd dt datum fecha windowstart tsevent"
    " month time dlstdt delistingdt traddt date1 日期 交易日期 交易日 时间",
    "symbol": "symbol ticker tic tsymbol tickersymbol symbols tickers ric code tscode securitiescode stock asset"
    " instrument security sym tckrsymb 股票代码 证券代码 代码 constituents members components name",
    "id": "id permno lpermno sid assetid securityid",
    "open": "uopen open openprice openingprice opening openprc dlyopen pxopen priceopen prcod eroffnung eroffn"
    " eroffnungskurs erster ouverture ouv apertura otwarcie"
    " opnpric 开盘 开盘价 今开 開盤價",
    "high": "uhigh high highprice askhi dlyhigh pxhigh pricehigh prchd high1 hoch plushaut haut"
    " hghpric 最高 最高价 最高價",
    "low": "ulow low lowprice bidlo dlylow pxlow pricelow prcld low1 tief plusbas lwpric 最低 最低价 最低價",
    "close": f"{UNADJUSTED} close closeprice closingprice closing closelast prc dlyprc mthprc dlyclose pxlast"
    " priceclose prccd trdprc1 last lastprice price nav settle schluss schlusskurs zuletzt kurs cloture clot dernier"
    " cours cierre chiusura zamkniecie clspric 收盘 收盘价 收盤價",
    "volume": "uvolume volume vol dlyvol pxvolume totalvolume sharestraded cshtrd acvoluns stuecke volumen wolumen"
    " mthvol tottrdqty ttltrdqnty ttltradgvol totaltradedquantity 成交量 成交股數",
    "turnover": "成交额 成交金额",
    "series": "series sctysrs",
    "prev_close": "preclose prevclose previousclose prvsclsgpric 前收盘 前收盘价 昨收 昨收价",
    "adj_open": "adjopen adjustedopen openadj",
    "adj_close": "adjclose adjustedclose closeadj closeadjusted adjusted adjprice adjustedprice priceadjusted"
    " adjcloseprice adjustedcloseprice adjustedclosingprice fclose totalreturnindex totreturnindexgrossdvds"
    " clotureajustee bereinigterschluss splitadjustedclose",
    "adj_factor": "adjfactor adjustmentfactor trfd 复权因子",
    "return": "ret dlyret mthret totalreturn return returns dailyreturn pctchg 涨跌幅",
    "dividend": "dividend dividends exdividend dividendamount divcash cashdividend dividende divamt div dlyorddivamt",
    "capital_gain": "capitalgains capitalgain dlynonorddivamt",
    "split": "split splits stocksplits stocksplit splitratio splitfactor splitcoefficient",
    "split_to": "splitto tofactor numerator newrate",
    "split_from": "splitfrom fromfactor denominator oldrate",
    "kind": "kind action event actiontype eventtype type",
    "ratio": "ratio",
    "amount": "amount cashamount",
    "other": "other newsymbol",
    "pay_date": "paydate paymentdate payabledate paydt",
    "start": "start startdate from fromdate mbrstartdt dateadded added entry joined begin add",
    "end": "end enddate to todate mbrenddt ending thru through dateremoved removed exit left remove",
    "member": "member ismember inindex",
    "weight": "weight weights targetweight target allocation gewicht poids",
    "side": "side direction",
    "filed": "filed rdq filingdate publishdate published announced datekey",
    "period": "datadate periodend fiscalperiodend fiscaldateending reportperiod",
    "shares": "shares sharesoutstanding shrout cshoq",
    "cap": "cap marketcap mktcap dlycap mthcap",
    "roa": "roa returnonassets",
    # CRSP's own.
    "share_class": "shrcls shareclass",
    "cumulative_factor": "cfacshr dlycumfacshr mthcumfacshr cfacpr dlycumfacpr mthcumfacpr ajexdi",
    "factor": "dlyfacprc mthfacprc facshr facpr",
    "distribution": "distcd",
    "delisting_return": "dlret delret",
    "delisting_code": "dlstcd",
    "delisting_flag": "dlydelflg mthdelflg",
    "delisting_kind": "delactiontype",
}
TABLES = ("bars", "actions", "members", "characteristics", "series")
DATE_ROLES = {"date", "pay_date", "start", "end", "filed", "period"}
TEXT_ROLES = {"symbol", "id", "kind", "ratio", "other", "side", "series"}
TEXT_ROLES |= {"share_class", "delisting_flag", "delisting_kind"}  # CRSP's.
PRICE_ROLES = {"close", "adj_close", "return"}  # Any one of these makes a table one of bars.
PRICES = ("open", "high", "low", "close")
BESIDE_CLOSE = ("open", "high", "low")
LAST_DAY_IN = {"mbrenddt", "ending", "thru", "through"}  # ends that are inclusive
UNITS = {"shrout": 1e3, "dlycap": 1e3, "mthcap": 1e3, "cshoq": 1e6}  # Headers that count in thousands or millions.
INITIALS = {"t": "date", "o": "open", "h": "high", "l": "low", "c": "close", "v": "volume"}
# Headers that are not in the table, but too likely to bear on total return to be passed over.
SUSPECT = {
    "adj_close": r".*((?<!un)adj.*(clos|price)|(clos|price).*(?<!un)adj|tot(al)?ret.*index|ajust|bereinigt)",
    "dividend": r"(?!.*(yield|yld|rate|ratio|date|expected|annual|ttm|growth|freq|type)).*divid|(distributions?|dps)$",
    "split": r"(?!.*(adj|date)).*split",
}

# Headers of labels, which are kept from any table that has them, and the names of files that hold labels alone.
LABEL_WORDS = re.compile(r"(?i)sector|industry|gics|country|labels?$")

# A sheet's label that begins with this is its symbol as it stands, such as a key of the user's dict.
GIVEN_SYMBOL = "="
# Words of a file's name that tell its kind.
INDEX_WORDS = re.compile(r"(?i)member|constituent|component|universe")
ACTION_WORDS = re.compile(r"(?i)(split|dividend)s$")
ACTION_KIND_WORDS = re.compile(r"(?i)divid|split|listed|delist")  # in the cells of a column of kinds
# Words of a file's name that are not its symbol.
FILLER = re.compile(
    r"(?i:adj(usted)?|alphavantage|bars?|com|companyfacts|csv|d|daily|data|dividends?|download|eod|export|frame|ifrs"
    r"|hist(ory|orical)?(data|prices|quotes)?|layout|monthly|nasdaq|ohlcv?|(pre)?(19|20)\d\d|prices?|quandl|quotes?"
    r"|raw|sec|sheet\d*|splits?|stocks?|stooq|symbol|table|ticker|tiingo|us|weekly|wiki|yahoo|yfinance|actions"
    r"|\(\d+\)|copy|1d|\d{4}-?\d\d-?\d\d)"
)
_EXCHANGE = r"(?<![^/])(?:NASDAQ|NYSE|AMEX|BATS)_|_(?:XNAS|XNYS|XASE|ARCX)(?=_)"

_MEANINGS = {name: role for role, names in NAMES.items() for name in names.split()}
RANK = {name: rank for rank, name in enumerate(_MEANINGS)}


@lru_cache(4096)
def plain(header: str) -> str:
    """`Adj. Close`, `5. adj close` and `AdjClose (USD)` are all `adjclose`."""
    header = unicodedata.normalize("NFKD", header.strip().casefold())
    return re.sub(r"^\d\. |(?<=\w)\s*[(\[](?!(un)?adj(usted)?\W+$).*[)\]]|[\W_]", "", header)


def role_of(header: str) -> str | None:
    return _MEANINGS.get(plain(header))


def named_columns(given: object, roles: Collection[str]) -> dict[str, str]:
    """The option `columns`, from a dict or from `HEADER:MEANING,...`: one of `roles` or `ignore`, by plain header."""
    pairs = given.items() if isinstance(given, Mapping) else (p.rpartition(":")[::2] for p in str(given).split(","))
    meanings = {plain(str(header)): str(role).strip() for header, role in pairs}
    if not set(meanings.values()) <= {*roles, "ignore"}:
        raise ValueError(f"write HEADER:MEANING, where the meaning is ignore, {', '.join(roles)}")
    return meanings


def is_unnamed(header: str) -> bool:
    """Whether a header is empty, or is what pandas calls an index that had none."""
    return plain(header) in ("", "unnamed0")


def symbol_in(label: str) -> str:
    """The symbol in a file's name or, failing that, its folder's: `stooq_aapl_us_d` and `AAPL/prices` hold AAPL."""
    parts = re.sub(_EXCHANGE, "", label).split("/")
    for part in reversed(parts):
        words = re.split(r" - |[_ =,]+", re.sub(r"(?i)\.us$|-(?=[a-z]{4})(?-i:(?![A-Z]+\b))", " ", part).strip())
        # The first word may be a ticker that looks like filler: D, DATA, 2002.
        first = words[0].isupper() or len(words[0]) == 1 or words[0].isdigit()
        words = [word for place, word in enumerate(words) if (first and not place) or not FILLER.fullmatch(word)]
        if any(word.isupper() for word in words):
            words = [word for word in words if word == word.upper()]
        if words:
            return "_".join(words).upper()
    return parts[-1].upper()
