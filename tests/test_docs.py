import re
from pathlib import Path

import pytest

from docs.tables import NOTES, PAGES, refreshed

README = Path(__file__).parents[1] / "README.md"


@pytest.mark.parametrize("page", [*PAGES, *NOTES], ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    assert page.read_text(encoding="utf-8") == refreshed(page), "run `make docs`"


@pytest.mark.parametrize("page", [README, *PAGES, *NOTES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in README.read_text(encoding="utf-8")] == []
