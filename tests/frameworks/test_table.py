"""Each cell of the table of frameworks, gaps included."""

import json

import pytest

from .cells import cells
from .expected import COLUMNS, FRAMEWORKS

pytestmark = pytest.mark.integration


def by_column(row):
    return dict(zip(COLUMNS, row, strict=True))


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_with_the_one_line(seen, name):
    assert by_column(cells(seen(name)["line"])) == by_column(FRAMEWORKS[name].line)


@pytest.mark.parametrize("name", [name for name, framework in FRAMEWORKS.items() if framework.adapter])
def test_with_the_adapter_in_every_way(seen, name):
    rows = {way: cells(plays) for way, plays in seen(name).items() if way != "line" and "cycle" in plays}
    assert "beside" in rows
    assert rows == dict.fromkeys(rows, FRAMEWORKS[name].adapter)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_no_content_is_in_a_receipt(seen, name):
    receipts = [receipt for plays in seen(name).values() for play in plays.values() for receipt in play["receipts"]]
    assert receipts
    assert [receipt for receipt in receipts if "SECRET" in json.dumps(receipt)] == []
