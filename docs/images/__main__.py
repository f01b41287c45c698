"""Take the screenshots again, from a real run of the demo: `python -m docs.images`. It needs Chromium."""

import re
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.servers import Process, fetch, program, until

FOLDER = Path(__file__).parent
DEMO = [sys.executable, "-m", "otel_deadline_processor", "demo", "--stay"]
LINKS = {"OTEL_DEADLINE_TRACE_URL": "http://localhost:16686/trace/{trace_id}"}

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
    page.set_viewport_size({"width": 1100, "height": 720})
    with Process(DEMO, env=LINKS) as demo:
        url = until(lambda: re.search(r"Open (\S+)/", demo.log()), 200)[1]
        for task, file in (("embed-pages", "operation.png"), ("find-flight", "loop.png")):
            [unit] = fetch(f"{url}/api/units", params={"task": task}).json()["units"]
            page.goto(f"{url}/operations/{unit['operation_id']}")
            timeline = page.locator("#timeline").bounding_box()
            assert timeline
            height = timeline["y"] + timeline["height"] + 8
            page.screenshot(path=FOLDER / file, full_page=True, clip={"x": 0, "y": 0, "width": 1100, "height": height})
        page.goto(url)
        page.screenshot(path=FOLDER / "overview.png")
        demo.stop()
