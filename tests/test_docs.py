import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs.tables import NOTES, PAGES, refreshed
from otel_deadline.judge import FINDINGS
from otel_deadline.judge.verdicts import ROWS
from tests.servers import Stage, until

README = Path(__file__).parents[1] / "README.md"


@pytest.mark.parametrize("page", [*PAGES, *NOTES], ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    assert page.read_text(encoding="utf-8") == refreshed(page), "run `make docs`"


@pytest.mark.parametrize("page", [README, README.with_name("CHANGELOG.md"), *PAGES, *NOTES], ids=lambda page: page.name)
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


def test_every_reason_and_finding_is_explained():
    page = (README.parent / "docs/verdicts.md").read_text(encoding="utf-8")
    outcomes = re.sub(r"\(.*?\)", "", " ".join(ROWS.values()))
    reasons = re.findall(r"`(\w+)`", outcomes)
    assert [name for name in [*reasons, *FINDINGS] if f"`{name}`" not in page] == []


def test_the_set_up_for_agent_spans_gets_an_agent_judged():
    page = (README.parent / "docs/agent-spans.md").read_text(encoding="utf-8")
    [set_up] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "clerk"}
    agent = f"trace.get_tracer('app').start_span('invoke_agent clerk', attributes={attributes}).end()"
    with Stage() as stage:
        env = os.environ | {"OTEL_DEADLINE_ENDPOINT": stage.url}
        subprocess.run([sys.executable, "-c", set_up + agent], env=env, check=True, timeout=120)
        until(lambda: [(unit["task"], unit["verdict"]) for unit in stage.units()] == [("clerk", "unverified")])
