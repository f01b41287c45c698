"""The API, the command and the page, on a running stage."""

import json
import re
import shlex

import pytest
from typer.testing import CliRunner

from otel_deadline_processor.cli import app
from tests.page.test_browser import WORST_CONTRAST, browser, page  # noqa: F401
from tests.report.runs import ODD_NAME
from tests.servers import ROOT

WORSE = "1.10 did worse than 1.9: 40% of 50 runs did not deliver, against 4% of 100."


def command(stage, *arguments):
    return CliRunner().invoke(app, ["report", "--url", stage.url, *arguments])


def test_a_bad_release_stands_out_and_three_failures_do_not(stage):
    [task] = stage.get("/api/report", task="Invo").json()["tasks"]
    compared = [(each["version"], each["runs"], each["worse_than"]) for each in task["by_version"]]
    assert compared == [("1.9", 100, []), ("1.10", 50, ["1.9"]), ("1.11", 3, [])]
    bad = task["by_version"][1]
    assert (bad["share_verified"], bad["stop_causes"]) == (0.6, {"natural_finish": 30, "step_limit": 20})
    assert bad["tools"] == [{"tool": "search", "how": "looped", "runs": 20}]
    assert bad["undelivered_tokens"] == {"input": 180_000, "output": 20_000}
    assert sum(period["runs"] for period in task["periods"]) == 153


@pytest.mark.parametrize(
    "query",
    [{"since": "soon"}, {"since": "7"}, {"since": "1h", "until": "2h"}, {"since": "9999-01-01"}, {"version": "1"}],
)
def test_a_bad_parameter_is_named(stage, query):
    reply = stage.get("/api/report", **query)
    assert reply.status == 400
    assert next(iter(query)) in reply.json()["error"]


def test_the_longest_range_works(stage):
    [task] = stage.get("/api/report", task="invoice", since="0001-01-01", until="9999-12-31").json()["tasks"]
    assert (task["runs"], len(task["periods"])) == (153, 48)


def test_the_command_lists_tasks_and_compares_versions(stage):
    listed, one, odd = command(stage), command(stage, "--task", "invoice"), command(stage, "--task", "sum")
    assert f"invoice in billing: {WORSE}" in listed.output
    assert WORSE in one.output
    assert re.search(r"search looped +20 \(13%\) +- +20 \(40%\) +-\n", one.output)
    assert "\x1b" not in listed.output + odd.output
    assert r"<b>sum</b>\x1b[31m & [red]" in odd.output
    assert len(json.loads(command(stage, "--json").output)["tasks"]) == 2
    assert "and 1 more task" in command(stage, "--limit", "1").output


def test_a_name_that_matches_nothing_gives_the_known_ones(stage):
    result = command(stage, "--task", "invoyce")
    assert (result.exit_code, "These do: invoice" in result.output) == (1, True)
    assert "These do: invoice" in stage.get("/report", task="invoyce").text


def test_the_manuals_commands_run(stage):
    section = (ROOT / "docs/operating.md").read_text(encoding="utf-8").partition("## See how a task is doing")[2]
    [block] = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    for line in block.splitlines():
        result = command(stage, *shlex.split(line, comments=True)[2:])
        assert (result.exit_code, "invoice" in result.output) == (0, True), line


@pytest.mark.integration
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 1280), ("light", 360)])
def test_the_page_leads_to_the_bad_release(stage, page, scheme, width):  # noqa: F811
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(stage.url)
    for name in ("How tasks are doing", "invoice"):
        page.get_by_role("link", name=name, exact=True).click()
        page.wait_for_load_state()
        assert page.get_by_text(WORSE).is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(WORST_CONTRAST) >= 4.5
    assert page.locator("thead .worse b").all_inner_texts() == ["1.10"]
    page.get_by_label("Task", exact=True).fill("sum")
    page.get_by_role("button", name="Show").click()
    page.wait_for_url("**task=sum**")
    assert page.locator("thead b").inner_text() == ODD_NAME.replace("\x1b", r"\x1b")
