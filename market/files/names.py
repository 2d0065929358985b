"""What the names of columns and files mean."""

from __future__ import annotations

import re
from functools import lru_cache

# Headers in lower case, without spaces or punctuation. Where a table has two of one meaning, the earlier name wins.
NAMES = {
    "date": "date exdate exdividenddate tradedate tradingdate dlycaldt mthcaldt caldt datetime timestamp dates day"
    " session pricedate effectivedate asof asofdate yyyymmdd dt datum fecha month time dlstdt delistingdt",
    "symbol": "symbol ticker tic tsymbol tickersymbol symbols tickers ric code tscode stock asset instrument security"
    " sym constituents members components name",
    "id": "id permno lpermno sid assetid securityid",
    "open": "open openprice openingprice opening openprc dlyopen pxopen priceopen prcod eröffnung ouverture apertura",
    "high": "high highprice askhi dlyhigh pxhigh pricehigh prchd hoch",
    "low": "low lowprice bidlo dlylow pxlow pricelow prcld tief",
    "close": "closeunadj unadjustedclose rawclose close closeprice closingprice closing closelast prc dlyprc"
    " mthprc dlyclose pxlast priceclose prccd last lastprice price nav schluss schlusskurs clôture cierre",
    "volume": "volume vol dlyvol pxvolume totalvolume sharestraded cshtrd volumen",
    "adj_open": "adjopen adjustedopen openadj",
    "adj_close": "adjclose adjustedclose closeadj closeadjusted adjusted adjprice adjustedprice adjcloseprice"
    " adjustedcloseprice totalreturnindex splitadjustedclose",
    "adj_factor": "adjfactor adjustmentfactor",
    "return": "ret dlyret mthret totalreturn return returns dailyreturn",
    "dividend": "dividend dividends exdividend dividendamount divcash cashdividend divamt div dlyorddivamt",
    "capital_gain": "capitalgains capitalgain dlynonorddivamt",
    "split": "split splits stocksplits stocksplit splitratio splitfactor splitcoefficient",
    "kind": "kind action event actiontype eventtype type",
    "ratio": "ratio",
    "amount": "amount cashamount",
    "other": "other newsymbol",
    "pay_date": "paydate paymentdate payabledate paydt",
    "start": "start startdate from fromdate mbrstartdt dateadded added entry joined begin add",
    "end": "end enddate to todate mbrenddt ending thru through dateremoved removed exit left remove",
    "member": "member ismember inindex",
    "weight": "weight weights targetweight target allocation",
    "filed": "filed rdq filingdate publishdate published announced datekey",
    "period": "datadate periodend fiscalperiodend fiscaldateending reportperiod",
    "shares": "shares sharesoutstanding shrout cshoq",
    "cap": "cap marketcap mktcap dlycap mthcap",
    "roa": "roa returnonassets",
    # CRSP's own.
    "share_class": "shrcls shareclass",
    "cumulative_factor": "cfacshr dlycumfacshr cfacpr dlycumfacpr ajexdi",
    "factor": "dlyfacprc facshr facpr",
    "distribution": "distcd",
    "delisting_return": "dlret delret",
    "delisting_code": "dlstcd",
    "delisting_flag": "dlydelflg",
}
DATE_ROLES = {"date", "pay_date", "start", "end", "filed", "period"}
TEXT_ROLES = {"symbol", "id", "kind", "ratio", "other", "share_class", "delisting_flag"}
PRICE_ROLES = {"close", "adj_close", "return"}
LAST_DAY_IN = {"mbrenddt", "ending", "thru", "through"}  # ends that are inclusive
UNITS = {"shrout": 1e3, "dlycap": 1e3, "mthcap": 1e3, "cshoq": 1e6}
INITIALS = {"t": "date", "o": "open", "h": "high", "l": "low", "c": "close", "v": "volume"}

# Words of a file's name that are not its symbol.
FILLER = re.compile(
    r"(?i:adj(usted)?|alphavantage|bars?|com|companyfacts|csv|d|daily|data|dividends?|download|eod|export|frame|ifrs"
    r"|hist(ory|orical)?(data|prices|quotes)?|layout|monthly|nasdaq|ohlcv?|(pre)?(19|20)\d\d|prices?|quandl|quotes?"
    r"|raw|sec|sheet\d*|splits?|stocks?|stooq|symbol|table|ticker|tiingo|us|weekly|wiki|yahoo|yfinance|actions"
    r"|\(\d+\)|copy|1d|\d{4}-?\d\d-?\d\d)"
)

_MEANINGS = {name: role for role, names in NAMES.items() for name in names.split()}
RANK = {name: rank for rank, name in enumerate(_MEANINGS)}


@lru_cache(4096)
def plain(header: str) -> str:
    """`Adj. Close`, `5. adj close` and `AdjClose (USD)` are all `adjclose`."""
    return re.sub(r"^\d\. |(?<=\w)\s*[(\[].*[)\]]|[\W_]", "", header.strip().casefold())


def role_of(header: str) -> str | None:
    return _MEANINGS.get(plain(header))


def symbol_in(label: str) -> str:
    """The symbol in a file's name or, failing that, its folder's: `stooq_aapl_us_d` and `AAPL/prices` hold AAPL."""
    parts = label.split("/")
    for part in reversed(parts):
        words = re.split(r"[_ =]+", re.sub(r"(?i)\.us$|-(?=[a-z]{4})(?-i:(?![A-Z]+\b))", " ", part).strip())
        # The first word may be a ticker that looks like filler: D, DATA, 2002.
        first = words[0].isupper() or len(words[0]) == 1 or words[0].isdigit()
        words = [word for place, word in enumerate(words) if (first and not place) or not FILLER.fullmatch(word)]
        if any(word.isupper() for word in words):
            words = [word for word in words if word == word.upper()]
        if words:
            return "_".join(words).upper()
    return parts[-1].upper()
