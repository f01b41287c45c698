import json
import re
from html import unescape

import pytest

from tests.judge.cases import hex_id
from tests.page.operations import SPELLED_OUT, TRACE_URL, trace_of
from tests.terminal.conftest import COMMAND, command
from tests.terminal.terminal import Terminal


def timeless(text):
    return re.sub(r"(\d+(\.\d+)? (s|min)\b ?)+", "T ", text).replace("T  ", "T ")


def test_it_gives_the_pages_facts(stage):
    text = timeless(command("explain", stage.ids["report"].upper(), "--url", stage.url).stdout)
    page = timeless(unescape(stage.get(f"/operations/{stage.ids['report']}").text))
    facts = re.findall(r"<dt>(\w+)</dt><dd><bdi>(.*?)</bdi>", page)
    assert len(facts) > 10
    for name, value in [*facts, *(("Why", why) for why in re.findall('class="why">(.*?)<', page))]:
        assert f"  {name:10} {value}" in text
    for expected in (
        "run report: stalled/handoff",
        f"handoff {hex_id('dead')} charge: stalled/silent",
        "Next       Look at the last progress",
        "Finding    unreconciled_effect",
        "UTC  charge: stalled/silent unreconciled_effect",
        TRACE_URL.format(trace_id=trace_of("dead")),
    ):
        assert expected in text


def test_one_handoff(stage):
    text = command(
        "explain", stage.ids["report"], "--handoff", hex_id("good"), "--limit", "2", "--url", stage.url
    ).stdout
    assert "Waited     dependency build, for 20 s" in text
    assert "and 1 more" in text
    assert "charge" not in text.partition("History")[2]


def test_labels_cannot_drive_the_terminal(stage):
    with Terminal([*COMMAND, "explain", stage.ids["hostile"], "--url", stage.url], columns=200) as terminal:
        assert terminal.wait() == 0
        assert terminal.output().count(SPELLED_OUT) >= 6
        assert not set(terminal.output()) & set("\x1b\u202e")


def test_a_terminal_that_lacks_the_script(stage):
    result = command("explain", stage.ids["hostile"], "--url", stage.url, PYTHONIOENCODING="ascii")
    assert (result.returncode, r"\u65e5" in result.stdout) == (0, True)


@pytest.mark.parametrize("name", ["report", "slow", "hostile"])
def test_an_export_replays_to_the_same_verdicts(stage, name):
    explained = json.loads(command("explain", stage.ids[name], "--json", "--url", stage.url).stdout)
    exported = command("export", stage.ids[name], "--url", stage.url).stdout
    replayed = command("replay", "-", "--json", "--at", explained["judged_at"], stdin=exported).stdout
    assert [json.loads(line) for line in replayed.splitlines()] == explained["units"]


def test_unknown_and_malformed_ids(stage):
    unknown = command("explain", "0" * 32, "--url", stage.url)
    assert (unknown.returncode, unknown.stderr.count("\n"), "no such operation" in unknown.stderr) == (1, 1, True)
    malformed = command("explain", "../units", "--url", stage.url)
    assert (malformed.returncode, "no such operation" in malformed.stderr) == (1, True)
