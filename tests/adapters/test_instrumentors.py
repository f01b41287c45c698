"""No code change, one line of code, the examples and the page in the docs."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.models.test import TestModel as Model

import otel_deadline as od
from otel_deadline._runtime import backend as _backend
from otel_deadline.adapters import Route, Tool
from otel_deadline.adapters.pydantic_ai import PydanticAIInstrumentor
from otel_deadline.instrumentation import DeadlineInstrumentor
from tests.servers import until

from .drivers import SECRET, Spec, driver

ROOT = Path(__file__).parents[2]
ZERO_CODE = [Path(sys.executable).with_name("opentelemetry-instrument"), sys.executable]


@pytest.fixture
def run(stage, tmp_path):
    """Run a program as a service of its own. Return its output, and a function that gives its units at the stage."""
    service = os.urandom(8).hex()

    def run(*command, **env):
        env = os.environ | {"OTEL_DEADLINE_ENDPOINT": stage.url, "OTEL_SERVICE_NAME": service} | env
        # The site's other instrumentors would import their frameworks.
        env["OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"] = "celery,langchain,openai_agents"
        done = subprocess.run(command, env=env, cwd=tmp_path, input="\n", capture_output=True, text=True, timeout=200)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    run.units = lambda: sorted((unit["task"], unit["verdict"], unit["reason"]) for unit in stage.units(service=service))
    return run


@pytest.fixture
def everything(provider):
    yield DeadlineInstrumentor()
    if DeadlineInstrumentor().is_instrumented_by_opentelemetry:
        DeadlineInstrumentor().uninstrument()


@pytest.mark.parametrize(
    ("command", "example", "units"),
    [
        (ZERO_CODE, "pydantic_agent.py", [("researcher", "bounded_stop", "step_limit")]),
        (
            ZERO_CODE,
            "openai_agent.py",
            [("report", "false_complete", "check_failed"), ("writer", "unverified", "nothing_expected")],
        ),
        ([sys.executable], "langgraph_approval.py", [("refund", "complete", "verified")]),
    ],
)
def test_an_example_ends_as_it_says(run, command, example, units):
    run(*command, ROOT / "examples" / "frameworks" / example)
    until(lambda: run.units() == units)


def test_an_unchanged_program_is_observed_and_gets_only_the_frameworks_that_it_imports(run, tmp_path):
    (tmp_path / "agents.py").write_text("")  # The program's own module of that name.
    program = """
        import sys, time
        frameworks = lambda: sorted({"pydantic_ai", "openai", "langgraph", "langchain", "celery"} & sys.modules.keys())
        print(frameworks())
        import agents
        from langgraph.graph import START, StateGraph
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        trace.set_tracer_provider(TracerProvider())

        def work(state):
            time.sleep(0.1)
            print("agent_run.deadline" in trace.get_tracer("app").start_span("work").attributes)

        graph = StateGraph(dict).add_sequence([("first", work), ("second", work)]).add_edge(START, "first")
        graph.compile(name="late").invoke({})
        print(frameworks())
        from celery import Celery
        print(sys.modules["otel_deadline.adapters.celery"].CeleryInstrumentor().is_instrumented_by_opentelemetry)
    """
    output = run(*ZERO_CODE, "-c", textwrap.dedent(program), OTEL_DEADLINE_TIMEOUT="0.05")
    assert output.splitlines() == ["[]", "True", "True", "['langgraph']", "True"]
    until(lambda: run.units() == [("late", "deadline_exceeded", "stopped_late")])


def test_a_missing_framework_names_its_extra(run):
    program = """
        import importlib, sys
        sys.modules.update(dict.fromkeys(["pydantic_ai", "agents", "langchain_core", "wrapt"]))
        for name in ["adapters.pydantic_ai", "adapters.openai_agents", "adapters.langgraph", "instrumentation"]:
            try:
                importlib.import_module("otel_deadline." + name)
            except ImportError as error:
                print(error)
    """
    extras = re.findall(r"pip install 'otel-deadline\[(.*)\]'", run(sys.executable, "-c", textwrap.dedent(program)))
    assert extras == ["pydantic-ai", "openai-agents", "langgraph", "instrumentation"]


def test_one_line_installs_everything_and_one_undoes_it(everything, provider, stage, monkeypatch):
    monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", stage.url)
    kinds, runs, before = [driver(name) for name in ("pydantic", "openai", "graph")], [], vars(Agent)["iter"]

    def call_each():
        for kind in kinds:
            kind(Spec([[("look", 1)], SECRET], {"look": lambda item: runs.append(od.current())})).call("async")

    everything.instrument(tracer_provider=provider, timeout=60)
    assert len(_backend.installed) == 1
    call_each()
    everything.uninstrument()
    assert (_backend.installed, vars(Agent)["iter"]) == ([], before)
    call_each()
    assert [run and run.deadline is not None for run in runs] == [True] * 3 + [None] * 3
    until(
        lambda: (
            [unit["verdict"] for run in runs[:3] for unit in stage.operation(run.operation_id)] == ["unverified"] * 3
        )
    )


@pytest.mark.parametrize(
    ("variables", "timeout", "enforce", "warning"),
    [
        ({"TIMEOUT": " 90\r", "ENFORCE": "True"}, 90, True, None),
        ({"TIMEOUT": "", "ENFORCE": ""}, float("inf"), False, None),
        (
            {"TIMEOUT": "5 minutes"},
            float("inf"),
            False,
            "a positive number of seconds, and is '5 minutes'. Runs get no deadline.",
        ),
        ({"TIMEOUT": "nan"}, float("inf"), False, "a positive number of seconds, and is 'nan'. Runs get no deadline."),
        ({"ENFORCE": "always"}, float("inf"), False, "true or false, and is 'always'. Runs are only observed."),
    ],
)
def test_the_environment(seen, install, monkeypatch, warnings, variables, timeout, enforce, warning):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_DEADLINE_{name}", value)
        warnings += [f"OTEL_DEADLINE_{name} must be {warning}"] * bool(warning)
    runs = []
    install("pydantic")(Spec([[("look", 1)], SECRET], {"look": lambda item: runs.append(od.current())})).call("sync")
    assert (runs[0].remaining, runs[0].enforce) == (timeout, enforce)


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (lambda: PydanticAIInstrumentor().instrument(timeout=-1), "timeout"),
        (lambda: PydanticAIInstrumentor().instrument(timeuot=1), "timeuot"),
        (lambda: PydanticAIInstrumentor().instrument(tools={"search": ["hits"]}), "search"),
        (lambda: PydanticAIInstrumentor().instrument(route=Agent.run), "route"),
        (lambda: Tool(result="hits"), "result"),
        (lambda: Tool(polling="yes"), "polling"),
        (lambda: Route(owner="finance", until="tomorrow"), "until"),
    ],
)
def test_a_mistake_is_named_at_once(mistake, named):
    with pytest.raises((TypeError, ValueError), match=named):
        mistake()
    assert not PydanticAIInstrumentor().is_instrumented_by_opentelemetry


def test_the_code_in_the_page_runs(seen, everything, tmp_path):
    writer = Agent(Model(), name="writer")
    clerk = Agent(Model(), name="clerk", output_type=[str, DeferredToolRequests])
    clerk.tool_plain(requires_approval=True, name="refund")(lambda: "refunded")
    names = {"report": tmp_path, "tickets": {}}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/frameworks.md").read_text("utf-8"), re.DOTALL):
        names["agent"] = clerk if "paused" in block else writer
        exec(block, names)
    assert [(unit.task, unit.verdict) for unit in seen.units()] == [("export", "complete"), ("clerk", "unverified")]
    assert "waiting" in seen.events


@pytest.mark.parametrize(
    "told", ["trace.set_tracer_provider(provider)", "DeadlineInstrumentor().instrument(tracer_provider=provider)"]
)
def test_a_provider_that_the_program_builds_later_is_stamped_with_no_framework_in_use(run, told):
    program = f"""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        import otel_deadline as od
        from otel_deadline.instrumentation import DeadlineInstrumentor

        provider = TracerProvider()
        {told}
        with od.run("export", expect=None):
            span = provider.get_tracer("app").start_span("work")
            print("agent_run.operation.id" in span.attributes, trace.get_current_span().name)
    """
    assert run(*ZERO_CODE, "-c", textwrap.dedent(program)) == "True export\n"
