"""What data libraries return."""

import json

import numpy as np
import pandas as pd
import pytest

from executor_pool.worker.outcomes import returned

DAY = "2031-05-06T00:00:00"
SALES = pd.DataFrame({"shop": ["a", "b"], "sold": [1.5, None], "on": pd.to_datetime([DAY, None])})
ROWS = [{"shop": "a", "sold": 1.5, "on": DAY}, {"shop": "b", "sold": None, "on": None}]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({np.int64(1): np.float32(0.5), "ok": np.True_}, {"1": 0.5, "ok": True}),
        ([float("nan"), np.inf, pd.NA, pd.NaT, "NaN"], [None, None, None, None, "NaN"]),
        (np.array([[1, np.nan]]), [[1, None]]),
        (np.array([DAY], "datetime64[ns]"), [DAY]),
        (SALES, ROWS),
        (SALES.to_dict("records"), ROWS),
        (SALES.set_index("shop"), ROWS),
        (SALES[SALES.shop == "b"], ROWS[1:]),
        (SALES.shop.value_counts(), {"a": 1, "b": 1}),
        (SALES.sold, [1.5, None]),
        (SALES.shop.unique(), ["a", "b"]),
    ],
)
def test_it_becomes_json(value, expected):
    assert json.loads(returned(value, str, 2**20, is_final=False).output) == expected


@pytest.mark.parametrize(
    ("value", "words"), [(SALES.groupby("shop"), "DataFrameGroupBy"), (SALES[["shop", "shop"]], "two columns")]
)
def test_or_gets_one_clear_error(value, words):
    outcome = returned(value, str, 2**20, is_final=False)
    assert outcome.kind == "bad_output" and words in outcome.message
