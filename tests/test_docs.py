import re
from pathlib import Path

import pytest

from docs.tables import PAGES, refreshed

README = Path(__file__).parents[1] / "README.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    assert page.read_text(encoding="utf-8") == refreshed(page), "run `make docs`"


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
