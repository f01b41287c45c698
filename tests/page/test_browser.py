"""The page in Chromium."""

import re
import uuid
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

from tests.ingest.wire import pair, request
from tests.page.operations import AT_RISK, HANDED_OFF, SPELLED_OUT, TRACE_URL, fan_out, send, trace_of
from tests.servers import Stage, program, until
from tests.stage.sending import Writer

pytestmark = pytest.mark.integration

WORST_CONTRAST = """() => {
  const light = colour => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map(c => c / 255).map(c => c < .04045 ? c / 12.92 : ((c + .055) / 1.055) ** 2.4);
    return .2126 * r + .7152 * g + .0722 * b + .05;
  };
  const behind = element => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour == "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  const texts = [...document.body.querySelectorAll("*")].filter(element => element.textContent.trim());
  const ratios = texts.map(element => light(getComputedStyle(element).color) / light(behind(element)));
  return Math.min(...ratios.map(ratio => Math.max(ratio, 1 / ratio)));
}"""  # noqa: E501


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """It fails the test if a page fetches an asset, logs an error or opens a dialog."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("request", lambda request: request.resource_type in ("document", "fetch") or faults.append(request.url))
    page.on("console", lambda message: faults.append(message.text))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    yield page
    page.close()
    assert faults == []


def test_from_an_alerts_link_to_the_reason_is_one_click(stage, page):
    page.goto(f"{stage.url}/?verdict=stalled&service=agents&task=charge")
    page.get_by_role("link", name="charge").click()
    page.wait_for_url("**/operations/**")
    card = page.locator(".verdict")
    text = card.inner_text()
    assert re.search(r"stalled / silent.*no movement for \d+ s; allowed 20 s", text, re.DOTALL)
    assert "Next: Look at the last progress" in text
    assert "unreconciled_effect No unit has settled an effect" in text
    links = [link.get_attribute("href") for link in card.locator("a").all()]
    assert links == [TRACE_URL.format(trace_id=trace_of(writer)) for writer in ("dead", "run")]
    assert "Ask the destination whether it happened" in text
    assert "stalled" in page.locator("#history").inner_text()


def test_the_timeline_draws_each_state_and_tells_them_apart_without_colour(stage, page):
    page.goto(f"{stage.url}/operations/{stage.ids['report']}")
    row = page.locator(".row", has_text="fetch")
    queued, working, waiting, stop = (row.get_by_title(name) for name in ("queued", "working", "waiting", "stop"))
    lefts = [each.bounding_box()["x"] for each in (queued, working, row.locator("path.change"), waiting, stop)]
    assert lefts == sorted(set(lefts))
    assert row.get_by_title("check passed").is_visible()
    assert page.locator(".pin.due").bounding_box()["x"] > lefts[-1]
    pattern = "bar => getComputedStyle(bar).backgroundImage.replace(/rgba?\\(.*?\\)/g, '')"
    bars = (queued, working, waiting, page.get_by_title("not moving"))
    assert len({bar.evaluate(pattern) for bar in bars}) == len(bars)
    assert "not moving" in page.locator(".legend").inner_text()


def test_filters_and_lookup(stage, page):
    page.goto(stage.url)
    page.get_by_label("Verdict").select_option("timeout_risk")
    page.get_by_role("button", name="Filter").click()
    page.wait_for_url("**verdict=timeout_risk**")
    assert page.locator(".units a").all_inner_texts() == ["slow"]
    page.get_by_label("Ref, or an operation, trace or handoff ID").fill(f" {stage.ids['slow'].upper()} ")
    page.get_by_role("button", name="Open").click()
    page.wait_for_url("**/operations/**")
    assert re.fullmatch(r"\d+ s left; needs \d+ s \+ 15 s margin", page.locator(".why").inner_text())


@pytest.mark.parametrize("width", [360, 1280])
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_legible_and_fits(stage, page, scheme, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    for path in ("/", f"/operations/{stage.ids['report']}", f"/operations/{stage.ids['hostile']}"):
        page.goto(stage.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        assert page.evaluate(WORST_CONTRAST) >= 4.5, path
    red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red < 128) == (scheme == "dark")


def test_the_active_filter_shows_on_a_phone(stage, page):
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(f"{stage.url}/?verdict=orphaned&finding=late")
    assert page.get_by_label("Verdict").is_visible() and page.get_by_label("Finding").is_visible()


def refresh(page):
    """Move the page's clock until it has shown two answers, since the first may have been on its way already."""
    for _ in range(2):
        page.evaluate("document.getElementById('as-of').firstChild.data = 'old'")
        until(lambda: page.clock.run_for(5000) or "as of" in page.locator("#as-of").text_content())


def test_refreshing_keeps_what_the_reader_was_doing(page):
    page.clock.install()
    page.set_viewport_size({"width": 1100, "height": 300})
    with Stage() as stage:
        page.goto(f"{stage.url}/?refresh=1")
        assert f"OTEL_DEADLINE_ENDPOINT={stage.url}" in page.locator("#welcome").inner_text()
        page.get_by_label("Task").press_sequentially("rep")
        send(stage, "slow", AT_RISK)
        refresh(page)
        page.keyboard.type("o")
        assert (page.get_by_label("Task").input_value(), page.locator(".units a").all_inner_texts()) == (
            "repo",
            ["slow"],
        )

        page.get_by_role("link", name="slow").focus()
        send(stage, "report", HANDED_OFF)
        refresh(page)
        assert (page.locator(".units a").count(), page.evaluate("document.activeElement.innerText")) == (4, "slow")

        page.get_by_role("button", name="Filter").click()
        page.locator(".chip[href*='task=repo']", has_text="stalled").click()
        page.wait_for_url("**verdict=stalled**")
        page.get_by_role("link", name="report", exact=True).click()
        page.wait_for_url("**/operations/**")
        page.locator("#facts-run summary").click()
        page.evaluate("scrollTo(0, 200)")
        refresh(page)
        assert (page.locator("#facts-run[open]").count(), page.evaluate("scrollY")) == (1, 200)


def test_a_refresh_that_fails_says_so_and_goes_on(stage, browser):
    with closing(browser.new_page()) as page:
        page.clock.install()
        page.goto(f"{stage.url}/?refresh=1")
        page.route("**/*", lambda route: route.abort())
        until(lambda: page.clock.run_for(5000) or page.locator("#stale").is_visible())
        page.unroute("**/*")
        refresh(page)
        assert not page.locator("#stale").is_visible()


def test_without_scripts_the_page_still_refreshes(stage, browser):
    with closing(browser.new_page(java_script_enabled=False)) as page:
        page.goto(f"{stage.url}/?refresh=1")
        page.wait_for_event("load", timeout=60_000)
        assert page.locator(".units a").count()


def test_hostile_labels_are_shown_and_not_obeyed(stage, page):
    page.goto(f"{stage.url}/operations/{stage.ids['hostile']}")
    assert page.locator("h1").inner_text() == SPELLED_OUT
    assert page.locator("script").count() == 0
    assert not set(page.content()) & set("\x1b\u202e")


def test_a_thousand_handoffs_and_ten_thousand_reports(page):
    with Stage() as stage:
        page.goto(f"{stage.url}/operations/{send(stage, 'wide', fan_out(1000, orphan=777))}")
        rows = page.locator(".row:not(.axis)")
        assert rows.count() == 1001
        cause = page.locator(".verdict", has_text="part-777")
        assert "orphaned" in cause.inner_text() and cause.bounding_box()["y"] < page.viewport_size["height"]
        assert "part-777" in rows.nth(1).text_content()
        rows.last.scroll_into_view_if_needed()
        assert 0 <= page.locator(".pin.due").bounding_box()["y"] < 100, "the axis stays in sight"
        page.locator(".chip", has_text="orphaned").click()
        page.wait_for_url("**verdict=orphaned**")
        assert rows.count() == 1

        page.goto(f"{stage.url}/operations/{send(stage, 'long', AT_RISK, progress=10_000)}")
        assert "10,000 changes" in page.locator(".verdict").inner_text()
        assert len(page.content()) < 50_000


def test_a_person_finds_a_run_by_its_ref_and_resolves_it(page):
    with Stage() as stage:
        caller, callee = Writer(), Writer()
        stage.post(request(caller(ago=2, ref="inv-7"), caller("stopped", ago=1, stop__cause="error")))
        stage.post(request(callee(task="render", caller__operation__id=caller.operation), service="renderer"))
        stage.wait_until_judged()
        page.goto(stage.url)
        page.get_by_placeholder("Ref or any ID").fill(" INV-7 ")
        page.get_by_role("button", name="Open").click()
        page.locator("#callees").get_by_role("link", name="render").click()
        page.locator("#caller").get_by_role("link").click()
        page.get_by_label("Note").fill("sent by hand")
        page.get_by_role("button", name="Resolve").click()
        page.get_by_text("resolved by a person: sent by hand").wait_for()
        page.goto(stage.url)
        assert page.locator("h1").inner_text() == "Nothing needs a person"


def test_a_deployment_takes_one_line_of_a_list_and_no_caption_runs_into_its_value(page):
    run = Writer()
    sent = request(run())
    resource = {
        "service.version": "1.4",
        "deployment.environment": "prod",
        "service.instance.id": str(uuid.UUID(int=7)),
    }
    sent["resourceSpans"][0]["resource"]["attributes"] += [pair(*each) for each in resource.items()]
    with Stage() as stage:
        stage.post(sent)
        stage.wait_until_judged()
        for width in (1100, 375):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(stage.url)
            assert "1.4, prod, 00000000-" in page.inner_text("td.service")
            assert page.locator("td.service").bounding_box()["height"] < 60
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            page.goto(f"{stage.url}/operations/{run.operation}")
            assert page.get_by_text("Environment").evaluate("dt => dt.scrollWidth <= dt.clientWidth")
