"""The real yfinance client, on a session that answers from memory."""

import json
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import requests
import yfinance as yf
from yfinance.data import YfData

from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data import stocks as datamodule
from nica_lightning.data.stocks import Stocks
from nica_lightning.io.prices import yahoo

DAYS = pd.bdate_range("2021-03-08", periods=10)
CLOSES = np.random.default_rng(0).uniform(90, 110, (10, 2))
PERIOD = {"start": "2021-03-08", "end": "2021-03-19"}
NOT_FOUND = {"chart": {"result": None, "error": {"code": "Not Found", "description": "No data"}}}


def chart(adjusted, zone="America/New_York"):
    """A reply of Yahoo's chart service, whose raw closes differ from the adjusted ones."""
    opens = (DAYS + pd.Timedelta(hours=9.5)).tz_localize(zone)
    raw = (adjusted + 5).tolist()
    quote = {"open": raw, "high": raw, "low": raw, "close": raw, "volume": [1000] * len(raw)}
    meta = {"currency": "USD", "instrumentType": "EQUITY", "exchangeTimezoneName": zone}
    result = {
        "meta": {**meta, "dataGranularity": "1d", "validRanges": ["1d", "max"], "priceHint": 2},
        "timestamp": [int(time.timestamp()) for time in opens],
        "indicators": {"quote": [quote], "adjclose": [{"adjclose": adjusted.tolist()}]},
    }
    return {"chart": {"result": [result], "error": None}}


class Yahoo(requests.Session):
    """`replies` maps a ticker to a chart, a (status, text) pair or an exception.

    Its rate limit holds for the addresses that contain `limited`, until `pauses_needed` pauses.
    """

    def __init__(self):
        super().__init__()
        self.replies = {
            "AAA": chart(CLOSES[:, 0]),
            "ZZZ.AX": chart(CLOSES[:, 1], "Australia/Sydney"),
        }
        self.asked, self.pauses, self.limited, self.pauses_needed = [], [], "", 0

    def request(self, method, url, params=None, **options):
        reply = (200, "crumb" if "getcrumb" in url else "{}")
        if "/v8/finance/chart/" in url:
            self.asked.append((url.rsplit("/", 1)[1], dict(params)))
            reply = self.replies.get(self.asked[-1][0], (404, json.dumps(NOT_FOUND)))
        if self.limited in url and len(self.pauses) < self.pauses_needed:
            reply = (429, "Too Many Requests")
        if isinstance(reply, Exception):
            raise reply
        response = requests.Response()
        response.status_code, text = (200, json.dumps(reply)) if isinstance(reply, dict) else reply
        response.url, response._content = url, text.encode()
        return response


@pytest.fixture
def server(tmp_path, monkeypatch):
    session = Yahoo()
    monkeypatch.setenv("NICA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(datamodule, "download", partial(yahoo.download, session=session))
    monkeypatch.setattr(yahoo, "time", SimpleNamespace(sleep=session.pauses.append))
    yf.set_tz_cache_location(str(tmp_path / "zones"))
    YfData.cache_get.cache_clear()
    return session


def test_adjusted_returns_are_downloaded_once(server):
    data = Stocks(tickers=["zzz.ax", "AAA", "aaa"], **PERIOD)
    data.prepare_data()
    server.replies.clear()
    YfData.cache_get.cache_clear()
    found = data.read()
    assert found.columns == ["ZZZ.AX", "AAA"]
    assert list(found.labels) == list(DAYS[1:])
    np.testing.assert_allclose(found.values, np.diff(np.log(CLOSES[:, ::-1]), axis=0))
    assert yf.config.debug.hide_exceptions


def test_the_default_is_the_papers_stocks_and_dates(server):
    server.replies = dict.fromkeys(datamodule.PAPER_TICKERS.split(), server.replies["AAA"])
    assert Stocks().read().values.shape == (9, 15)
    first = pd.Timestamp("1999-01-22", tz="America/New_York").timestamp()
    assert server.asked[-1][0] == "BRK-A"
    assert server.asked[-1][1]["period1"] == first


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((404, json.dumps(NOT_FOUND)), "no prices for 'BAD'"),
        (chart(np.full(10, np.nan)), "no prices for 'BAD'"),
        ((429, "Too Many Requests"), "rate limit"),
        ((503, "<html>Unavailable</html>"), "reply for BAD could not be read"),
        (requests.ConnectionError("no route"), "Could not reach Yahoo"),
    ],
)
@pytest.mark.filterwarnings("ignore:Yahoo's rate limit")
def test_a_failure_is_named_and_keeps_the_tickers_before_it(server, reply, message):
    server.replies["BAD"] = reply
    data = Stocks(tickers="AAA BAD", **PERIOD)
    with pytest.raises(NicaError, match=message):
        data.prepare_data()
    assert bool(server.pauses) == (message == "rate limit")

    server.replies = {"BAD": chart(CLOSES[:, 1])}
    YfData.cache_get.cache_clear()
    np.testing.assert_allclose(data.read().values, np.diff(np.log(CLOSES), axis=0))


@pytest.mark.parametrize("limited", ["ZZZ", "yahoo.com"])
def test_a_rate_limit_is_waited_out(server, limited):
    server.limited, server.pauses_needed = limited, 2
    with pytest.warns(NicaWarning, match="Trying again"):
        found = Stocks(tickers="AAA ZZZ.AX", **PERIOD).read()
    np.testing.assert_allclose(found.values, np.diff(np.log(CLOSES), axis=0))
    first, second = server.pauses
    assert 0 < first < second


def test_a_damaged_cache_says_what_to_delete(server, tmp_path):
    data = Stocks(tickers="[AAA,ZZZ.AX]", **PERIOD)
    data.prepare_data()
    (path,) = (tmp_path / "cache").rglob("*.parquet")
    path.write_text("half")
    with pytest.raises(NicaError, match=f"Delete .*{path.name}"):
        data.read()


def test_one_ticker_is_refused_before_any_request(server):
    with pytest.raises(NicaError, match="at least two"):
        Stocks(tickers="AAA").prepare_data()
    assert not server.asked


def test_recorded_replies(server, shared):
    def recorded(name):
        return json.loads((shared / "yahoo_chart" / f"{name}.json").read_text())

    server.replies = {ticker: recorded(f"{ticker}_2021") for ticker in ("NVDA", "MSFT")}
    found = Stocks(tickers="NVDA MSFT", start="2021", end="2022").read()
    assert found.values.shape == (251, 2)
    for returns, reply in zip(found.values.T, server.replies.values(), strict=True):
        adjusted = reply["chart"]["result"][0]["indicators"]["adjclose"][0]["adjclose"]
        np.testing.assert_allclose(returns, np.diff(np.log(adjusted)), atol=1e-12)
    for name in ("AAPL_empty", "AAPL_1bar"):
        server.replies["AAPL"] = recorded(name)
        YfData.cache_get.cache_clear()
        with pytest.raises(NicaError, match="no prices for 'AAPL'"):
            Stocks(tickers="AAPL MSFT", start="2020", end="2021").read()
