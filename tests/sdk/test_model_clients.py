"""The real `openai` and `anthropic` clients, with their default retries, stay within the budget."""

import asyncio
import pickle
import re
import subprocess
import sys
import time
from types import SimpleNamespace

import anthropic
import anyio
import httpx2
import openai
import pytest

import otel_deadline as od
from otel_deadline.children import httpx as od_httpx
from otel_deadline.children.httpx import limit
from tests.sdk.model_api import model_api
from tests.sdk.support import causes
from tests.servers import until
from tests.test_docs import README


@pytest.fixture
def api(monkeypatch):
    with model_api(monkeypatch) as server:
        yield server


@pytest.fixture
def sleeps(monkeypatch):
    """The seconds that the client asked to sleep before each retry. It does not really sleep."""
    asked = []

    async def sleep(seconds):
        asked.append(seconds)

    monkeypatch.setattr(anyio, "sleep", sleep)
    for sdk in (openai, anthropic):
        monkeypatch.setattr(sdk._base_client, "time", SimpleNamespace(**{**vars(time), "sleep": asked.append}))
    return asked


def time_out_only_in(monkeypatch, *phases):
    """A short budget is also the socket's timeout, which a busy machine could use up before the case is reached."""
    get = od_httpx._Budget.get
    monkeypatch.setattr(
        od_httpx._Budget, "get", lambda self, phase, default=None: get(self, phase, default) if phase in phases else 60
    )


@pytest.fixture(params=["OpenAI", "AsyncOpenAI", "Anthropic", "AsyncAnthropic"])
def ask(request, api):
    sdk = openai if "OpenAI" in request.param else anthropic
    is_async = request.param.startswith("Async")
    http = limit((httpx2.AsyncClient if is_async else httpx2.Client)(verify=False))  # Loading certificates is slow.

    def ask(**options):
        client = getattr(sdk, request.param)(http_client=http, **options)
        if sdk is openai:
            reply = client.responses.create(model="any", input="Hello")
        else:
            reply = client.messages.create(model="any", max_tokens=9, messages=[])
        return asyncio.run(reply) if is_async else reply

    ask.sdk = sdk
    return ask


@pytest.mark.parametrize(
    ("behaviour", "budget", "cause"),
    [
        ("hang", 0.3, "timeout"),
        ("stall", 0.3, "timeout"),
        ("disconnect", 0.49, "budget_refused"),
        ((500, {}), 0.49, "budget_refused"),
        ((429, {"Retry-After": "50"}), 30, "budget_refused"),
        ((503, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), 30, "budget_refused"),
    ],
)
def test_no_retry_or_sleep_goes_past_the_budget(seen, api, ask, sleeps, monkeypatch, behaviour, budget, cause):
    if cause == "timeout":
        time_out_only_in(monkeypatch, "read")
    else:
        time_out_only_in(monkeypatch)
        monkeypatch.setattr(od_httpx, "monotonic", lambda: 0)
    api.script += [behaviour] * 3
    with pytest.raises(od.BudgetExhausted) as raised, od.run("t", timeout=budget, margin=0, expect=None):
        ask()
    assert (causes(seen), until(lambda: api.requests)) == ([cause], 1)
    assert sum(sleeps) <= 0.001
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), od.BudgetExhausted)


def test_retries_that_fit_are_left_alone_and_so_are_the_clients_own_errors(seen, api, ask, sleeps):
    with od.run("t", timeout=600, expect=None):
        api.script += [(429, {"Retry-After": "5000"})]
        with pytest.raises(ask.sdk.RateLimitError):
            ask(max_retries=0)
        api.script += ["disconnect", (429, {"Retry-After": "7"})]
        ask()
        assert sleeps == [pytest.approx(0.44, abs=0.07), pytest.approx(7, abs=1)]
        api.script += ["hang"]
        with pytest.raises(ask.sdk.APITimeoutError):
            ask(max_retries=0, timeout=0.05)


def test_a_cancelled_run_is_refused_at_once(seen, api, ask, sleeps):
    with od.run("t", timeout=600, expect=None) as run, pytest.raises(od.RunCancelled):
        run.cancel()
        ask()
    assert (api.requests, sleeps) == (0, [])


def test_a_body_that_stalls_late_waits_only_for_the_time_that_is_left(seen, api, monkeypatch):
    api.script += ["stall"]
    with (
        limit(httpx2.Client(timeout=None)) as http,
        od.run("t", timeout=6000, expect=None),
        http.stream("POST", f"http://127.0.0.1:{api.server_port}", content=b"1") as response,
    ):
        chunks = response.iter_raw()
        next(chunks)
        monkeypatch.setattr(od_httpx, "monotonic", lambda: time.monotonic() + 6000)
        with pytest.raises(httpx2.ReadTimeout):
            next(chunks)


def test_the_readmes_example_holds_its_budget(seen, api, sleeps, monkeypatch):
    time_out_only_in(monkeypatch, "read")
    api.script += ["hang"] * 3
    example = re.search(r"```python\n(import openai.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)[1]
    example = example.replace("timeout=300", "timeout=0.4")
    with pytest.raises(od.BudgetExhausted):
        exec(example, {"od": od, "prompt": "Hello"})
    assert (causes(seen), until(lambda: api.requests), sleeps) == (["timeout"], 1, [])


@pytest.mark.parametrize(("present", "absent"), [("httpx", "httpx2"), ("httpx2", "httpx")])
def test_each_library_works_without_the_other(site, present, absent):
    code = f"""
import sys
sys.modules["{absent}"] = None
import {present}, otel_deadline as od
from otel_deadline.children.httpx import limit
with od.run("t", timeout=600, expect=None):
    assert limit({present}.Client()).get("{site}/report").text == "report"
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_another_kind_of_client_is_named():
    with pytest.raises(TypeError, match="httpx2, not OpenAI"):
        limit(openai.OpenAI(api_key="unused"))
