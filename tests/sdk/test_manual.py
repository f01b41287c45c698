"""The code in the SDK's pages and in examples/ runs."""

import asyncio
import inspect
import queue
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od
from otel_deadline._runtime import causes as _causes
from tests.sdk.model_api import model_api
from tests.servers import Stage, until

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["sdk.md", "loops.md", "sdk-children.md", "../README.md"])
def test_the_code_in_a_page_runs(page, seen, site, tmp_path, monkeypatch):
    async def stream(prompt):
        yield "token"

    async def answered():
        return [token async for token in names["answer"]("prompt")]

    monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", site)
    monkeypatch.setattr(_causes, "_registered", dict(_causes._registered))
    provider = TracerProvider(shutdown_on_exit=False)
    names = {
        "od": od,
        "pytest": pytest,
        "timedelta": timedelta,
        "provider": provider,
        "client": mock.Mock(create=mock.Mock(return_value="draft"), stream=stream),
        "queue": queue.SimpleQueue(),
        "report": tmp_path / "report",
        "url": f"{site}/report",
        "address": site.removeprefix("http://"),
        "digest": "0" * 64,
        "worker_command": ["true"],
        "TokenBudgetError": type("TokenBudgetError", (Exception,), {}),
        **dict.fromkeys(["prompt", "job", "token", "order_id"], "text"),
    }
    names["report"].touch()
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    try:
        with model_api(monkeypatch):
            for block in blocks:
                exec(block, names)
    finally:
        provider.shutdown()
    for name, test in names.items():
        if name.startswith("test_"):
            asyncio.run(test()) if inspect.iscoroutinefunction(test) else test()
    if "write" in names:
        with od.run("draft", expect=None) as run:
            asyncio.run(names["write"](run))
    if "answer" in names:
        assert asyncio.run(answered()) == ["token"]


def example(name, *arguments):
    return subprocess.check_output([sys.executable, ROOT / "examples" / name, *arguments], text=True, timeout=120)


def test_the_budget_example_answers_from_what_it_has():
    assert example("budget.py").startswith("Answering from ['wiki']")


def test_the_examples_end_as_they_say_at_a_real_stage(tmp_path, monkeypatch):
    def ends(output, *verdicts):
        def judged():
            return [(unit["verdict"], unit["findings"]) for unit in stage.units() if unit["operation_id"] in output]

        until(lambda: judged() == [(verdict, []) for verdict in verdicts])
        return output

    with Stage() as stage:
        monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", stage.url)
        assert "charged 1 time" in ends(example("payment.py"), "complete")
        assert "delivered True" in ends(example("handoff.py"), "complete", "complete")
        ends(example("approval.py", tmp_path / "case.json"), "waiting")
        ends(example("approval.py", tmp_path / "case.json"), "complete")
