import numpy as np
import pandas as pd
import pytest

from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.stocks import Stocks
from nica_lightning.io.prices.reading import read_prices

pytestmark = pytest.mark.filterwarnings("error")

# LOW and OPEN are real tickers, and also fields of a quote.
TICKERS = ["AAPL", "LOW", "OPEN"]
DATES = pd.bdate_range("2024-01-08", periods=8, name="Date")
PRICES = pd.DataFrame(np.random.default_rng(0).uniform(900, 1100, (8, 3)).round(2), DATES, TICKERS)
RETURNS = np.log(PRICES / PRICES.shift()).iloc[1:]
FIELDS = {"Open": PRICES + 1, "Close": PRICES + 2, "Adj Close": PRICES, "Volume": PRICES * 1000}
QUOTES = pd.concat(FIELDS, axis=1, names=["Price", "Ticker"])
BY_TICKER = QUOTES.swaplevel(axis=1)[TICKERS]
LONG = pd.concat({t: BY_TICKER[t] for t in TICKERS}, names=["Ticker"]).reset_index()


def assert_returns(found):
    assert found.columns == TICKERS
    assert list(found.labels) == list(DATES[1:])
    np.testing.assert_allclose(found.values, RETURNS, atol=1e-12)


def read(tmp_path, content, **options):
    (tmp_path / "p.csv").write_text(content, encoding="utf-8")
    return Stocks(str(tmp_path / "p.csv"), **options).read()


LAYOUTS = {
    "wide": PRICES.to_csv(),
    "newest first": PRICES[::-1].to_csv(date_format="%m/%d/%Y"),
    "shuffled": PRICES.sample(frac=1, random_state=0).to_csv(),
    "currency": PRICES.map("${:,.2f}".format).to_csv(),
    "German": PRICES.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y"),
    "compact dates": PRICES.to_csv(date_format="%Y%m%d"),
    "offsets": PRICES.tz_localize("Asia/Tokyo").to_csv(),
    "row numbers": PRICES.reset_index().to_csv(),
    "yfinance": QUOTES.to_csv(),
    "yfinance by ticker": BY_TICKER.to_csv(),
    "yfinance, double spaced": QUOTES.to_csv(lineterminator="\n\n"),
    "long, mixed case": LONG.to_csv(index=False).replace("LOW,2024-01-10", "low ,2024-01-10"),
    "long, full width": LONG.to_csv(index=False).replace("LOW,2024-01-10", "ＬＯＷ\0,2024-01-10"),
    "flattened": BY_TICKER.set_axis(BY_TICKER.columns.map("_".join), axis=1).to_csv(),
    "long": LONG.to_csv(index=False),
    "long, other names": LONG[["Date", "Ticker", "Adj Close"]].to_csv(
        index=False, header=["day", "company", "value"]
    ),
}


@pytest.mark.parametrize("content", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_returns(tmp_path, content):
    assert_returns(read(tmp_path, content))


def test_yfinance_in_other_formats(tmp_path):
    QUOTES.to_excel(tmp_path / "p.xlsx")
    QUOTES.to_parquet(tmp_path / "p.parquet")
    for name in ("p.xlsx", "p.parquet"):
        assert_returns(Stocks(str(tmp_path / name)).read())


def test_a_folder_is_joined_by_date(tmp_path):
    for ticker in TICKERS:
        BY_TICKER[ticker][::-1].to_csv(tmp_path / f"{ticker}.csv")
    (tmp_path / "README.txt").write_text("Prices")
    assert_returns(Stocks(str(tmp_path)).read())
    BY_TICKER["LOW"].drop(DATES[3]).to_csv(tmp_path / "LOW.csv")
    gaps = np.isnan(Stocks(str(tmp_path)).read().values)
    assert np.argwhere(gaps).tolist() == [[2, 1], [3, 1]]
    BY_TICKER["LOW"].to_csv(tmp_path / "LOW.txt")
    with pytest.raises(NicaError, match="both hold 'LOW'"):
        Stocks(str(tmp_path)).read()


def test_volume_is_never_a_price(tmp_path):
    for extra in ("Volume", "AAPL_Volume", "Total volume traded"):
        content = PRICES.assign(**{extra: 5e6}).to_csv()
        if extra == "AAPL_Volume":
            assert_returns(read(tmp_path, content))
            continue
        with pytest.warns(NicaWarning, match=extra):
            assert_returns(read(tmp_path, content))
    for table in (QUOTES[["Volume"]], LONG.set_index("Date")[["Ticker", "Volume"]]):
        with pytest.raises(NicaError, match="no closing price"):
            read(tmp_path, table.to_csv())


def test_a_volume_is_known_without_its_name(tmp_path):
    rng = np.random.default_rng(0)
    walks = np.exp(rng.normal(0, 0.02, (50, 2)).cumsum(axis=0))
    table = pd.DataFrame(walks * [100, 400_000], pd.bdate_range("2024", periods=50), ["A", "BRK"])
    table = table.round().assign(Handel=rng.integers(1e6, 3e6, 50))
    with pytest.warns(NicaWarning, match=": 'Handel' moves like a volume"):
        read(tmp_path, table.to_csv())
    with pytest.raises(NicaError, match=": 'x3' moves like a volume"):
        read(tmp_path, table.to_csv(header=False))


@pytest.mark.parametrize("table", [BY_TICKER["AAPL"], PRICES[["AAPL"]], BY_TICKER[["AAPL"]]])
def test_one_ticker_is_not_enough(tmp_path, table):
    with pytest.raises(NicaError, match=r"one ticker.*at least two"):
        read(tmp_path, table.to_csv())


def test_prices_that_are_not_positive(tmp_path):
    prices = PRICES.copy()
    prices.loc[DATES[2], "LOW"] = 0
    with pytest.warns(NicaWarning, match=r"'LOW' has 1 price.*2024-01-10"):
        gaps = np.isnan(read(tmp_path, prices.to_csv()).values)
    assert np.argwhere(gaps).tolist() == [[1, 1], [2, 1]]
    with pytest.raises(NicaError, match="returns already"):
        read(tmp_path, RETURNS.to_csv())


CRSP = LONG.assign(PRC=LONG["Adj Close"] * np.resize([1, -1, -1], len(LONG)), PERMNO=0)
CRSP["PERMNO"] = CRSP["Ticker"].map({"AAPL": 14593, "LOW": 61399, "OPEN": 20111})
SPLIT = np.where(CRSP["Date"] < DATES[4], 2, 1)


@pytest.mark.parametrize(
    "table",
    [
        CRSP[["PERMNO", "Date", "PRC"]],
        CRSP[["PERMNO", "Date", "PRC"]].rename(columns=str.lower),
        CRSP[["PERMNO", "Date", "PRC"]].set_axis(["PERMNO", "DlyCalDt", "DlyPrc"], axis=1),
        CRSP[["PERMNO", "Date", "Ticker", "PRC"]].assign(SHRCD=11, VOL=5, SHROUT=9, RET="C"),
        CRSP[["PERMNO", "Date"]].assign(PRC=CRSP["PRC"] * SPLIT, CFACPR=SPLIT),
    ],
)
def test_crsps_negative_prices_are_midpoints(tmp_path, table):
    (tmp_path / "each").mkdir()
    for permno, rows in table.groupby(table.columns[0]):
        rows.to_csv(tmp_path / f"each/{permno}.csv", index=False, date_format="%Y%m%d")
    whole = read(tmp_path, table.to_csv(index=False, date_format="%Y%m%d"))
    joined = Stocks(str(tmp_path / "each"), tickers="14593,61399,20111").read()
    for found in (whole, joined):
        assert found.columns == ["14593", "61399", "20111"]
        np.testing.assert_allclose(found.values, RETURNS, atol=1e-12)


def test_midpoints_under_other_names_are_known_by_their_neighbours(tmp_path):
    signs = np.ones(PRICES.shape)
    signs[[2, 5, 3, 4], [0, 0, 2, 2]] = -1
    with pytest.warns(NicaWarning, match="'AAPL', 'OPEN' lie in line"):
        assert_returns(read(tmp_path, (PRICES * signs).to_csv()))
    for negative in (-1.0, PRICES * -2):  # A code, or as when oil closed below zero.
        with pytest.warns(NicaWarning, match="count as gaps"):
            found = Stocks().read_input(
                pd.concat([PRICES.mask(signs < 0, negative), PRICES.shift(20, "D")]), TICKERS
            )
        assert np.isnan(found.values).sum() == 7


def test_the_sheet_of_prices_is_found_or_chosen(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "p.xlsx") as book:
        pd.DataFrame({"Stock": TICKERS, "Shares": 5}).to_excel(book, sheet_name="Holdings")
        PRICES.to_excel(book, sheet_name="Prices")
    assert_returns(Stocks(str(path)).read())
    with pd.ExcelWriter(path) as book:
        (PRICES + 50).to_excel(book, sheet_name="Highs")
        PRICES.to_excel(book, sheet_name="Prices")
    with pytest.warns(NicaWarning, match="reading 'Highs'.*--data.sheet"):
        Stocks(str(path)).read()
    assert_returns(Stocks(str(path), sheet="Prices").read())
    assert_returns(Stocks(sheet="prices").read_input(path, TICKERS))


def test_two_digit_years_stay_in_order(tmp_path):
    prices = PRICES.set_axis(pd.date_range("1965", periods=8, freq="YE", name="Date"))
    found = read(tmp_path, prices.to_csv(date_format="%m/%d/%y"))
    assert list(found.labels) == list(prices.index[1:])


def test_repeated_dates(tmp_path):
    with pytest.warns(NicaWarning, match=r"2 row.* repeat"):
        assert_returns(read(tmp_path, pd.concat([PRICES, PRICES[:2]]).to_csv()))
    with pytest.raises(NicaError, match="row 9 gives other prices for 2024-01-08"):
        read(tmp_path, pd.concat([PRICES, PRICES[:1] + 1]).to_csv())


def test_dates_are_never_guessed(tmp_path):
    content = PRICES[:4].to_csv(date_format="%d/%m/%Y")
    with pytest.raises(NicaError, match=r"'08/01/2024'.*--data.dayfirst"):
        read(tmp_path, content)
    assert list(read(tmp_path, content, dayfirst=True).labels) == list(DATES[1:4])
    for wrong in ("2024-02-30", "soon", "31/02/2024"):
        with pytest.raises(NicaError, match=f"row 2: '{wrong}' is not a date"):
            read(tmp_path, PRICES.to_csv().replace("2024-01-09", wrong))
    with pytest.warns(NicaWarning, match="oldest first"):
        assert read(tmp_path, PRICES.to_csv(index=False)).labels is None


def test_tickers_and_period(tmp_path):
    found = read(
        tmp_path, LAYOUTS["long"], tickers="open, AAPL", start="2024-01-09", end="2024-01-11"
    )
    assert found.columns == ["OPEN", "AAPL"]
    np.testing.assert_allclose(found.values, RETURNS.loc["2024-01-10":"2024-01-11", found.columns])
    assert_returns(read(tmp_path, LAYOUTS["wide"], start="2024", end="2024-01"))
    for options, message in [
        ({"tickers": ["AAPL", "IBM"]}, "no prices for 'IBM'"),
        ({"start": "2025"}, "runs from 2024-01-08"),
        ({"end": "1/2/2024"}, "--data.end 1/2/2024 is not a date"),
        ({"start": "2024", "end": "2023"}, "not before the end"),
    ]:
        with pytest.raises(NicaError, match=message):
            read(tmp_path, LAYOUTS["wide"], **options)


def test_new_prices_are_matched_by_ticker():
    data = Stocks(end="2001")
    for prices in (PRICES.iloc[::-1, ::-1].assign(IBM=-1.0), QUOTES, LONG):
        assert_returns(data.read_input(prices, TICKERS))
    with pytest.warns(NicaWarning, match="taken as 'AAPL'"):
        np.testing.assert_allclose(data.read_input(PRICES.to_numpy(), TICKERS).values, RETURNS)
    with pytest.raises(NicaError, match=r"lacks the column.* 'LOW'"):
        data.read_input(PRICES.drop(columns="LOW"), TICKERS)


@pytest.mark.parametrize(
    ("name", "shape", "date", "price"),
    [
        ("german_semicolon_decimal_comma.csv", (500, 1), "2019-01-09", 10893.32),
        ("long_tidy.csv", (252, 16), "2020-12-08", 121.077988),
        ("nasdaq_per_ticker", (500, 3), "2022-03-07", 159.30),
        ("wide_late_listings.csv", (7126, 20), "1989-12-29", 0.117203),
        ("yahoo_website_null_rows.csv", (1267, 1), "2015-07-01", 11180.5),
        ("yahoo_website_per_ticker", (6084, 3), "2000-01-03", 0.846127),
        ("yfinance_history_tz_offsets.csv", (251, 1), "2025-04-23", 529.351685),
        ("yfinance_multiheader_1ticker.csv", (500, 1), "2024-01-02", 183.731308),
        ("yfinance_multiheader_4tickers.csv", (500, 4), "2015-01-02", 24.192606),
    ],
)
def test_real_files(shared, name, shape, date, price):
    prices = read_prices(shared / "stock_formats" / name)
    assert (prices.shape, prices.index[0]) == (shape, pd.Timestamp(date))
    assert prices.iloc[0].dropna().iloc[0] == pytest.approx(price)


def test_the_papers_stocks(shared):
    data = Stocks(str(shared / "stocks15/adj_close.csv"))
    data.setup()
    assert data.observations.values.shape == (6922, 15)
    assert data.observations.labels[0] == pd.Timestamp("1999-01-25")
    assert sum(map(len, data.rows.values())) == 6922
