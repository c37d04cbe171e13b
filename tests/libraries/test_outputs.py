"""What data libraries return."""

import dataclasses
import json
from typing import Any

import numpy as np
import pandas as pd
import pydantic
import pytest
from pydantic import BaseModel, Field, field_serializer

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


class Customer(BaseModel):
    name: str


class Member(Customer):
    password: str


class Receipt(BaseModel):
    order_id: int = Field(7, serialization_alias="orderId")
    card: str = "4242424242424242"
    token: str = Field("hunter2", exclude=True)
    customer: Customer = Member(name="Ann", password="hunter2")
    log: Any

    @field_serializer("card", when_used="json")
    def last_digits(self, card):
        return card[-4:]


@pydantic.dataclasses.dataclass
class CheckedBooking:
    log: Any
    seat: int = 7
    token: str = Field("hunter2", exclude=True)


@dataclasses.dataclass
class Booking:
    log: Any
    seat: int = 7


@pytest.mark.parametrize("log", ["x" * 5000, b"\xff", object()], ids=["large", "binary", "odd"])
@pytest.mark.parametrize(
    ("kind", "kept"),
    [
        (Receipt, {"orderId": 7, "card": "4242", "customer": {"name": "Ann"}}),
        (CheckedBooking, {"seat": 7}),
        (Booking, {"seat": 7}),
    ],
)
def test_what_is_kept_of_a_lost_output_shows_no_more_than_the_whole_would(kind, kept, log):
    outcome = returned(kind(log=log), str, 1000, is_final=True)
    assert (json.loads(outcome.output), outcome.more) == ({**kept, "log": None}, {"output_lost": "part"})
