"""Prices of several markets give returns between the days that they share."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nica_lightning._support.errors import NicaError, NicaWarning, muted
from nica_lightning.data import stocks as datamodule
from nica_lightning.data.stocks import Stocks

pytestmark = pytest.mark.filterwarnings("error")

DAYS = pd.date_range("2021-01-04", periods=420, name="Date")
WALKS = np.random.default_rng(0).laplace(0, 0.01, (420, 4)).cumsum(axis=0)
DAILY = pd.DataFrame(100 * np.exp(WALKS), DAYS, ["A", "B", "C", "VOD LN"]).round(4)
PRICES = DAILY[DAYS.day_of_week < 5]


@pytest.fixture
def read(tmp_path):
    def from_csv(prices, **options):
        prices.to_csv(tmp_path / "p.csv")
        return Stocks(str(tmp_path / "p.csv"), **options).read()

    return from_csv


def assert_returns(found, prices):
    assert (found.columns, list(found.labels)) == (list(prices), list(prices.index[1:]))
    np.testing.assert_allclose(found.values, np.log(prices).diff()[1:], atol=1e-12)


def test_a_coin_costs_neither_mondays_nor_the_days_after_holidays(read):
    trading = PRICES.drop(pd.to_datetime(["2021-01-18", "2021-04-02"]))
    prices = trading.reindex(DAYS).assign(C=DAILY["C"])
    with pytest.warns(NicaWarning, match=r"other 122 date.* of 'C'"):
        assert_returns(read(prices), trading)
    assert_returns(read(prices, exclude="c"), trading.drop(columns="C"))
    with pytest.warns(NicaWarning, match="of 'C'"):
        assert_returns(Stocks().read_input(prices[4:8], list(prices)), trading[4:6])
    assert_returns(read(DAILY), DAILY)


def test_a_run_of_format_2_still_knows_its_prices(tmp_path):
    prices = PRICES.reindex(DAYS).assign(C=DAILY["C"])
    prices.to_csv(tmp_path / "p.csv")
    data = Stocks(str(tmp_path / "p.csv"))
    with pytest.warns(NicaWarning):
        data.setup()
    sizes = np.log(prices).diff()[1:].abs().fillna(0).to_numpy()
    then = [419, *(float(part.mean()) for part in np.array_split(sizes, 4))]
    assert data.difference(then) is None
    assert data.difference([419, *then[:0:-1]]) is not None


def test_a_market_that_trades_from_sunday_to_thursday(read):
    prices = PRICES.reindex(DAYS).assign(C=DAILY["C"][~DAYS.day_of_week.isin([4, 5])])
    with pytest.warns(NicaWarning, match="days on which all markets trade"):
        assert_returns(read(prices), DAILY[DAYS.day_of_week < 4])


@pytest.mark.parametrize(
    "stamped",
    [
        lambda b: b.shift(5, "h"),
        lambda b: b.shift(21, "h"),
        lambda b: b.tz_localize("Asia/Tokyo").tz_convert(None),
        lambda b: b.tz_localize("Europe/London").tz_convert(None).shift(-1, "h"),
    ],
)
def test_closes_at_different_times_share_a_row(read, stamped):
    prices = pd.concat([PRICES["A"], stamped(PRICES["B"])], axis=1, sort=True)
    with pytest.warns(NicaWarning, match="matched by date"):
        assert_returns(read(prices), PRICES[["A", "B"]])


def test_closes_with_different_offsets_share_a_row(read):
    zones = {"A": "UTC", "B": "America/New_York"}
    rows = [PRICES[[t]].set_axis(PRICES.index.tz_localize(z).astype(str)) for t, z in zones.items()]
    with pytest.warns(NicaWarning, match="merged 300 row"):
        assert_returns(read(pd.concat(rows)), PRICES[["A", "B"]])


def test_intraday_prices_keep_their_times(read):
    hourly = PRICES[:96].set_axis(pd.date_range("2021-01-04", periods=96, freq="h"))
    assert_returns(read(hourly), hourly)


@pytest.mark.parametrize("layout", ["long", "folder"])
def test_intraday_prices_of_several_time_zones_are_matched_in_utc(layout, tmp_path):
    hourly = PRICES[:96].set_axis(pd.date_range("2021-01-04", periods=96, freq="h"))
    zones, tables = {"A": "Europe/Berlin", "B": "America/New_York", "C": "Asia/Kolkata"}, []
    for ticker, zone in zones.items():
        times = hourly.index.tz_localize("UTC").tz_convert(zone).astype(str)
        table = pd.DataFrame({"Date": times, "Close": hourly[ticker].to_numpy()})
        table.to_csv(tmp_path / f"{ticker}.csv", index=False)
        tables.append(table.assign(Ticker=ticker))
    path = tmp_path
    if layout == "long":
        pd.concat(tables).to_csv(path := tmp_path / "long.csv", index=False)
    with pytest.warns(NicaWarning, match="in UTC"):
        assert_returns(Stocks(str(path)).read(), hourly[list(zones)])


def test_intraday_prices_of_one_time_zone_keep_its_clock(read):
    hourly = PRICES[:96].set_axis(pd.date_range("2021-01-04", periods=96, freq="h"))
    assert_returns(read(hourly.tz_localize("Asia/Tokyo")), hourly)


@pytest.mark.parametrize("factor", [0.01, 100, 10, 0.001])
def test_prices_in_the_wrong_unit_give_gaps(read, factor):
    prices = PRICES.copy()
    prices.iloc[[20, 70, 71, 72, 150], 1] *= factor
    with pytest.warns(NicaWarning, match="'B' jumps.* 6 time.*2021-02-01.*count as gaps"):
        found = read(prices).values
    assert np.argwhere(np.isnan(found)).tolist() == [[r, 1] for r in (19, 20, 69, 72, 149, 150)]
    assert np.nanmax(np.abs(found)) < 0.1


def test_a_split_and_a_code_are_named(read):
    prices = PRICES.copy()
    prices.iloc[100:, 0] /= 10
    with pytest.warns(NicaWarning, match="'A' jumps.*Use adjusted prices"):
        assert not np.isnan(read(prices).values).any()
    prices = 3 * PRICES
    prices.iloc[10::50, 2] = 999.99
    with pytest.warns(NicaWarning, match="999.99 in 'C'"):
        assert np.isnan(read(prices).values).sum() == 12
    assert np.isnan(read(prices, na_values=999.99).values).sum() == 12


@given(
    price=st.sampled_from([9.99, 99.99, 999.99, 9999.0]),
    start=st.integers(1, 290),
    days=st.integers(1, 150),
)
def test_a_price_spelled_with_nines_is_a_price_among_its_like(price, start, days):
    """The stock passes through it, and may stay there, as under a takeover bid."""
    walk = PRICES["A"].to_numpy() * price / PRICES["A"].iloc[start]
    walk[start] = price
    held = np.concatenate([walk[:start], np.full(days, price), walk[start + 1 :]])[:300]
    prices = PRICES.assign(A=held)
    assert_returns(Stocks().read_input(prices, list(prices)), prices)


@pytest.mark.parametrize("price", [9.99, 99.99])
@pytest.mark.parametrize("factor", [0.3, 0.7, 1.5, 3])
@pytest.mark.parametrize("rows", [slice(100, 101), slice(100, 250), slice(200, None), slice(50)])
def test_a_leap_to_an_everyday_price_is_true(price, factor, rows):
    prices = PRICES * price * factor / 100
    prices.iloc[rows, 0] = price
    assert_returns(Stocks().read_input(prices, list(prices)), prices)


@pytest.mark.parametrize(
    ("code", "rows"),
    [(9999, [0, 1, 2]), (999.9, [299]), (999, [50]), (9.99, [9, 50, 51, 90]), (555, [9, 50, 90])],
)
def test_a_code_lies_far_from_the_days_around_it(read, code, rows):
    prices, expected = PRICES.copy(), PRICES.copy()
    prices.iloc[rows, 1] = code
    expected.iloc[rows, 1] = np.nan
    with pytest.warns(NicaWarning, match=f"{code} in 'B'"):
        assert_returns(read(prices), expected)
    assert_returns(read(prices, na_values=code), expected)
    for none in ([], "[]"):
        with muted():
            assert_returns(read(prices, na_values=none), prices)
            assert_returns(Stocks(na_values=none).read_input(prices, list(prices)), prices)


@pytest.mark.parametrize(
    ("crash", "rally", "day"), [(0.1, 10, 200), (0.04, 9, 101), (0.01, 12, 150)]
)
def test_a_crash_is_no_glitch_though_a_rally_follows(read, crash, rally, day):
    prices = PRICES.copy()
    prices.iloc[100:, 0] *= crash
    prices.iloc[day:, 0] *= rally
    with pytest.warns(NicaWarning, match="'A' jumps.* 2 time.*true move"):
        assert_returns(read(prices), prices)


def test_a_glitch_does_not_take_a_crash_with_it(read):
    prices = PRICES.copy()
    prices.iloc[20:80, 0] /= 100
    prices.iloc[80, 0] = np.nan  # The way back is hidden in a gap.
    prices.iloc[200:, 0] /= 12
    with pytest.warns(NicaWarning, match="'A' jumps"):
        found = read(prices).values[:, 0]
    assert np.flatnonzero(np.isnan(found)).tolist() == [19, 79, 80]
    assert found[199] == pytest.approx(-np.log(12), abs=0.05)


def test_na_values_hold_for_a_download(monkeypatch):
    monkeypatch.setattr(datamodule, "download", lambda tickers, *_: PRICES[tickers])
    found = Stocks(tickers="a,b", na_values=PRICES["B"].iloc[5]).read()
    assert np.argwhere(np.isnan(found.values)).tolist() == [[4, 1], [5, 1]]


def test_tickers_without_prices_are_left_out(read):
    with pytest.warns(NicaWarning, match="Left out 'DEAD'"):
        assert_returns(read(PRICES.assign(DEAD=0.0)), PRICES)
    broken = PRICES.assign(BAD=["halted" if i == 9 else 5 for i in range(300)], NEG=-1.0)
    assert_returns(read(broken, exclude="bad,neg"), PRICES)
    with pytest.raises(NicaError, match="no prices for 'Z'"):
        read(PRICES, exclude="Z")


def test_a_download_leaves_out_what_is_excluded(monkeypatch):
    monkeypatch.setattr(datamodule, "download", lambda tickers, *_: PRICES[tickers])
    assert Stocks(tickers="a,b,c", exclude="b").read().columns == ["A", "C"]


def test_a_folder_reads_archives_and_names_what_it_cannot(tmp_path):
    for ticker, suffix in (("A", ".csv.gz"), ("B", ".csv"), ("C", ".zip")):
        PRICES[ticker].rename("Close").to_csv(tmp_path / f"{ticker}{suffix}", encoding="utf-16")
    assert_returns(Stocks(str(tmp_path), encoding="utf-16").read(), PRICES[["A", "B", "C"]])
    (tmp_path / "D.xls").write_bytes(b"old")
    (tmp_path / "B.csv.gz").write_bytes((tmp_path / "A.csv.gz").read_bytes())
    with pytest.warns(NicaWarning) as caught:
        assert_returns(Stocks(str(tmp_path), encoding="utf-16").read(), PRICES[["A", "B", "C"]])
    assert [str(w.message).split()[2] for w in caught] == ["D.xls.", "B.csv.gz."]


@pytest.mark.parametrize(
    ("name", "named", "shape"),
    [
        ("weekend_ticker", "'COIN'", (299, 3)),
        ("two_timezones", "matched by date", (299, 2)),
        ("all_zero_ticker", "'DEAD'", (299, 3)),
    ],
)
def test_the_awkward_files(shared, name, named, shape):
    with pytest.warns(NicaWarning, match=named):
        values = Stocks(str(shared / f"awkward/{name}.csv")).read().values
    assert values.shape == shape and np.isfinite(values).all()
