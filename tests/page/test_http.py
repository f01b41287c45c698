import json
import re
from html import unescape
from pathlib import Path

import pytest

from tests.page.operations import AT_RISK, HOSTILE, SPELLED_OUT, VERIFIED, send, trace_of
from tests.servers import Stage, fetch

BROWSER = {"Accept": "text/html"}
API_DOCS = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")


def test_an_alerts_link_lists_just_its_units(stage):
    text = stage.get("/", verdict="stalled", service="agents", task="charge").text
    assert re.findall(r'href="operations/(\w+)', text) == [stage.ids["report"]]


def test_older_units_are_one_link_away(stage):
    assert stage.ids["old"] not in stage.get("/").text
    assert 'href="?all=1"' in stage.get("/").text
    assert stage.ids["old"] in stage.get("/", all=1).text


def test_labels_stay_text(stage):
    for reply in (stage.get("/", task=HOSTILE), stage.get(f"/operations/{stage.ids['hostile']}")):
        assert SPELLED_OUT in unescape(reply.text)
        assert "<script" not in reply.text
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/?verdict=bad", 400, "verdict must be one of failed"),
        ("/?finding=bad", 400, "finding must be one of"),
        ("/?limit=0", 400, "limit must be"),
        ("/?all=maybe", 400, "all must be"),
        ("/?after=stalled-x", 400, "after must be"),
        ("/operations?id=%3Cb%3E/x", 404, "Nothing matches"),
        (f"/operations/{'0' * 32}", 404, "no such operation"),
        ("/operations/{report}?handoff=0", 404, "no such handoff"),
        ("/operations/{report}?page=2", 400, "page must be"),
    ],
)
def test_a_bad_address_gets_its_cause_and_a_way_back(stage, path, status, cause):
    reply = stage.get(path.format(**stage.ids), BROWSER)
    assert (reply.status, cause in unescape(reply.text), "List the units" in reply.text) == (status, True, True)


def test_bytes_that_are_no_text_match_nothing(stage):
    assert "No task matches" in stage.get("/?task=%ff%00%ed%a0%80&%ff=1").text


@pytest.mark.parametrize("path", ["/api/units?tsak=fine", "/api/units?all=1", "/api/status?operation_id=1"])
def test_a_list_refuses_a_parameter_that_it_does_not_know(stage, path):
    reply = stage.get(path)
    assert (reply.status, reply.json()["error"].startswith("unknown parameter")) == (400, True)


def test_every_link_and_form_keeps_the_page_refreshing(stage):
    for path in ("/?task=charge&", "/?task=nothing&", f"/operations/{stage.ids['report']}?", "/operations/1?"):
        text = stage.get(f"{path}refresh=1", BROWSER).text
        links = re.findall(r'<a [^>]*?href="(?!http|../api)([^"]*)"[^>]*>\s*(?!\s|stop refreshing)', text)
        assert links and all("refresh=1" in link for link in links), path
        assert text.count("<form") == text.count('name="refresh"')
        assert '<noscript><meta http-equiv="refresh"' in text
    assert "refresh=1" in stage.get("/operations", id=stage.ids["fine"], refresh=1).text.split("<main>")[1]
    assert "<noscript>" not in stage.get("/", refresh=0).text


def test_it_only_reads(stage):
    assert fetch(stage.url + "/", b"x").status == 405


def test_it_needs_the_read_token_and_without_a_trace_url_shows_trace_ids_as_text():
    with Stage(env={"OTEL_DEADLINE_READ_TOKEN": "secret"}) as stage:
        path = f"/operations/{send(stage, 'fine', VERIFIED)}"
        for guarded in ("/", path, "/operations?id=1", "/api/status"):
            assert fetch(stage.url + guarded, headers=BROWSER).status == 401
        assert f"<dd><code>{trace_of('run')}</code></dd>" in stage.get(path).text


def test_a_held_clock_is_announced_on_both_pages(stage):
    assert "holding its clock" not in stage.get("/").text
    with Stage("--retry-pause", "600") as held:
        operation_id = send(held, "slow", AT_RISK)
        held.restart()
        for path in ("/", f"/operations/{operation_id}"):
            assert "The stage is holding its clock" in held.get(path).text


def test_the_docs_name_every_field_of_the_api(stage):
    def names(value):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str):
                yield key
            if isinstance(inner, dict | list) and key not in ("counts", "terms"):
                yield from names(inner)

    answers = [stage.get(path).json() for path in ("/api/status", f"/api/operations/{stage.ids['report']}")]
    example = json.loads(re.search(r"```json\n(.*?)```", API_DOCS, re.DOTALL)[1])
    assert list(example) == list(answers[0]["units"][0])
    assert {name for name in names(answers) if f"`{name}`" not in API_DOCS} <= set(example)
