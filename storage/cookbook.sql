-- Win rate and holding period
select count(*) as trades, avg(pnl > 0) as win_rate,
       avg(iif(pnl > 0, pnl, null)) as mean_win, avg(iif(pnl < 0, pnl, null)) as mean_loss,
       avg(julianday(closed) - julianday(opened)) as mean_days
from trades where run = :run and closed is not null

-- Long against short
select side, count(*) as trades, avg(pnl > 0) as win_rate, sum(pnl) as pnl, sum(fees) as fees
from trades where run = :run group by side

-- The best and worst trades
select symbol, side, opened, closed, pnl, fees
from trades where run = :run order by abs(pnl) desc limit 20

-- One symbol's trades
select symbol, side, opened, closed, pnl, fees
from trades where run = :run and symbol = :symbol order by opened

-- Holdings on a day
select symbol, quantity, price, value, weight
from holdings where run = :run and date = :date order by abs(value) desc

-- A day's winners and losers
select coalesce(symbol, '(financing)') as symbol, pnl
from daily_pnl where run = :run and date = :date order by pnl desc

-- Why a day's fills were made
select symbol, quantity, price, quantity * price as value, weight as aimed_at, reason
from fills where run = :run and date = :date order by abs(quantity * price) desc

-- One company's fills, through its renames
select date, symbol, quantity, price, fee, weight as aimed_at
from fills
where run = :run and asset in (select asset from symbols where symbol = :symbol)
order by date

-- Fills against the price five days later
with spans as materialized (
  select date, lead(date, 5) over (order by date) as later from equity where run = :run
), changed as materialized (
  select asset || spans.date from share_flows s join spans on spans.date < s.date and s.date <= later where run = :run
)
select iif(f.quantity > 0, 'buy', 'sell') as side, count(*) as fills,
       1e4 * sum(f.quantity * (p.close - f.price)) / sum(abs(f.quantity) * f.price) as gain_bps
from fills f join spans using (date)
join prices p on p.run = f.run and p.date = later and p.asset = f.asset
where f.run = :run and p.close is not null and f.asset || f.date not in changed
group by side

-- Two runs, year by year
with ends as (
  select substr(a.date, 1, 4) as year, max(a.date), a.wealth as one, b.wealth as other
  from equity a join equity b on b.date = a.date
  where a.run = :run and b.run = :other group by year
)
select year, one, other, one / lag(one) over years - 1 as one_return, other / lag(other) over years - 1 as other_return
from ends window years as (order by year)

-- Two runs' holdings on a day
select symbol, total(iif(run = :run, weight, 0)) as one, total(iif(run = :other, weight, 0)) as other
from holdings where run in (:run, :other) and date = :date
group by asset order by abs(one - other) desc

-- What made and lost the most
select coalesce(symbol, '(financing)') as symbol, pnl from pnl where run = :run order by abs(pnl) desc limit 20

-- Exposure by sector on a day
select label as sector, sum(weight) as weight, count(*) as holdings
from holdings h join labels l using (run, asset)
where run = :run and date = :date and name = 'sector' and start <= date and date < coalesce("end", '9999')
group by label order by weight desc

-- The worst drawdown, and its bottom
select run, date, min(wealth / peak - 1) as drawdown
from (select run, date, wealth, max(wealth) over (partition by run order by date) as peak from equity)
group by run

-- Turnover and costs by month
select substr(date, 1, 7) as month, sum(turnover) as turnover, sum(fees + slippage) as trading_costs,
       sum(financing) as financing
from equity where run = :run group by month

-- Money in and out, by year
with years as (
  select substr(date, 1, 4) as year, max(date), equity, wealth, sum(deposit) as deposited
  from equity where run = :run group by year
)
select year, deposited, equity, equity - lag(equity) over past - deposited as profit,
       wealth / lag(wealth) over past - 1 as time_weighted_return
from years window past as (order by year)

-- Dividends by year
select substr(date, 1, 4) as year, sum(amount) as dividends
from cash_flows where run = :run and kind = 'dividend' group by year

-- Do the books add up?
select equity, cash + receivable + (select total(value) from holdings where run = :run and date = :date) as from_the_rows
from equity where run = :run and date = :date

-- What was missed or assumed
select run, kind, count(*) as times, min(date) as first, detail from notices group by run, kind

-- What an agent logged on a day
select symbol, name, value from signals where run = :run and date = :date

-- Runs by parameter
select run, parameters, json_extract(settings, '$.cost_bps') as cost_bps, equity, wealth
from runs join equity using (run) where date = last_day order by wealth desc
