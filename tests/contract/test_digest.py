"""A digest tells real values apart, leaves them as they were, and is the same as in the first release."""

import dataclasses
import io
import json
import re
import sqlite3
import threading
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import attrs
import httpx
import httpx2
import numpy as np
import openai
import pandas as pd
import pytest
import requests
import sqlalchemy as sa
from sqlalchemy import orm

from otel_deadline.contract import digest as module
from tests.contract import keys


def digest(value):
    return module.digest(b"k", b"p", value)


def test_keys_keep_the_digests_of_the_first_release():
    assert keys.digests(module.digest) == json.loads(Path(__file__).with_name("released.json").read_text())


@pytest.mark.parametrize(
    "build", [lambda n: n, lambda n: ("a", {"b": [n]}), lambda n: {n: 1}, lambda n: {n}, lambda n: keys.Order(n, ())]
)
def test_a_whole_float_is_its_integer(build):
    assert digest(build(10)) == digest(build(10.0)) == digest(build(np.float64(10))) != digest(build(10.5))


def sqlite_rows(n):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    rows = database.execute("select ?", (n,)).fetchall()
    database.close()
    return rows


def sqlalchemy_row(n):
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).connect() as connection:
        return connection.execute(sa.select(sa.literal(n).label("n"))).one()


def requests_response(n, read=True):
    response = requests.Response()
    response.status_code, response.raw = 200, io.BytesIO(b"%d" % n)
    response.headers["Date"] = str(datetime.now(UTC))
    if read:
        assert response.content
    return response


def httpx_response(n, library=httpx2):
    request = library.Request("GET", "http://127.0.0.1/")
    return library.Response(429, text=str(n), headers={"date": str(datetime.now(UTC))}, request=request)


class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "item"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


@attrs.define
class Page:
    number: int
    fetched: object = attrs.field(factory=object, eq=False)


class History:
    def __init__(self, n):
        self.items = [n]

    def __iter__(self):
        return iter(self.items)


@pytest.mark.parametrize(
    "build",
    [
        sqlite_rows,
        sqlalchemy_row,
        lambda n: sqlalchemy_row(n)._mapping,
        Item,
        Page,
        History,
        requests_response,
        lambda n: requests.HTTPError("bad", request=requests.Request("GET", f"http://127.0.0.1/{n}").prepare()),
        httpx_response,
        lambda n: httpx_response(n, httpx),
        lambda n: openai.RateLimitError("slow down", response=httpx_response(n), body=None),
        lambda n: openai.types.Completion.construct(id="a", choices=[{"text": "b"}], undeclared=n),
        lambda n: np.array([0] * 2000 + [n] + [0] * 2000),
        lambda n: pd.DataFrame({"a": [0] * 200 + [n] + [0] * 200, "b": "text", "c": pd.Timestamp(0)}),
        lambda n: pd.Series([n, None]),
        lambda n: datetime(2030, 1, n, tzinfo=ZoneInfo("Europe/Paris")),
        lambda n: FileNotFoundError(2, "missing", str(n)),
        lambda n: json.JSONDecodeError("bad", "abc", n),
        lambda n: io.StringIO(str(n)),
        lambda n: {"tool": json.dumps, "kind": int, "n": n},
    ],
)
def test_equal_values_agree_and_different_ones_do_not(build):
    assert digest(build(1)) == digest(build(1)) != digest(build(2))


class Query:
    """Like a Django queryset, it runs when it is iterated, pickled or printed."""

    def __init__(self):
        self.table, self.rows = "orders", None

    def run(self, *_):
        self.rows = [1]
        raise AssertionError

    __iter__ = __len__ = __getstate__ = __repr__ = run


class Proxy:
    def __init__(self):
        self.woken = False

    def wake(self, *_):
        self.woken = True
        return list

    __class__ = property(wake)
    __getattr__ = wake


def nested(value, levels):
    for _ in range(levels):
        value = [value]
    return value


@pytest.mark.parametrize(
    "build",
    [object, threading.Lock, Query, Proxy, lambda: lambda: 1, lambda: nested(1, 5000), lambda: re.match("a", "a")],
)
def test_an_unreadable_value_is_never_a_repeat_and_is_not_logged(build, caplog):
    value = {"result": build()}
    assert digest(value) != digest(value)
    assert not caplog.records


def test_nothing_is_consumed_or_woken():
    database = sqlite3.connect(":memory:")
    response, streamed = requests_response(1, read=False), httpx2.Response(200, content=iter([b"1"]))
    query, proxy = Query(), Proxy()
    with Path(__file__).open() as file:
        iterators = [iter([1]), map(int, "1"), (n for n in [1]), database.execute("select 1"), file]
        for value in [response, streamed, query, proxy, *iterators]:
            assert digest(value) != digest(value)
            assert digest([keys.Order(1, value)]) != digest([keys.Order(1, value)])
        assert [next(each) for each in iterators[:4]] + [file.tell()] == [1, 1, 1, (1,), 0]
    database.close()
    assert (response.raw.read(), streamed.read(), query.rows, proxy.woken) == (b"1", b"1", None, False)


def test_an_expired_database_object_is_not_loaded():
    engine = sa.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(item := Item(1))
        session.commit()
        assert digest(item) != digest(item)
        assert sa.inspect(item).expired
    engine.dispose()


Step = dataclasses.make_dataclass("Step", ["name", "needs"])


@pytest.mark.parametrize(
    "join",
    [lambda a: [a, a], lambda a: (a, a), lambda a: {"a": a, "b": [a]}, lambda a: Step(a, a), lambda a: [a] * 1000],
)
def test_shared_references_are_read_once(join):
    def build(value):  # Written out, it would have at least 2**40 leaves.
        for _ in range(40):
            value = join(value)
        return value

    assert digest(build(1)) == digest(build(1)) != digest(build(2))


def test_a_long_plan_and_a_shared_text_are_read_once():
    def plan(first):
        steps = [Step(first, [])]
        for number in range(2000):
            steps.append(Step(number, steps[-3:]))
        return steps

    assert digest(plan(1)) == digest(plan(1)) != digest(plan(2))
    assert digest(["a" * 10**7] * 10**4) == digest(["a" * 10**7] * 10**4)


def test_ordinary_sharing_does_not_change_the_digest():
    row = {"tags": ["a", "b"], "text": "x" * 2000}
    assert digest([row] * 200) == digest(json.loads(json.dumps([row] * 200)))
