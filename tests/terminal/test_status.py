import json
import re
import signal

from tests.ingest.wire import request
from tests.page.operations import AT_RISK, SPELLED_OUT, VERIFIED, send
from tests.servers import Process, Stage, until
from tests.stage.sending import Writer
from tests.terminal.conftest import COMMAND, command
from tests.terminal.terminal import Terminal


def test_it_lists_what_the_page_lists(stage):
    result, page = command("status", OTEL_DEADLINE_URL=stage.url), stage.get("/").text
    assert result.returncode == 3
    assert result.stdout.startswith(re.search("<h1>(.*)</h1>", page)[1])
    on_page = re.findall(r'href="operations/(\w+)', page)
    assert list(dict.fromkeys(re.findall("[0-9a-f]{32}", result.stdout))) == list(dict.fromkeys(on_page))
    assert "stalled: Look at the last progress" in result.stdout
    assert SPELLED_OUT in result.stdout and "\x1b" not in result.stdout


def test_filters_decide_the_exit_code(stage):
    result = command("status", "--url", stage.http, "--task", "fine", "--all", "--json")
    assert result.returncode == 0
    assert [unit["service"] for unit in json.loads(result.stdout)["units"]] == ["agents", "archive"]


def test_a_long_list_says_how_to_go_on(stage):
    first = command("status", "--url", stage.url, "--limit", "2").stdout
    rest = command("status", "--url", stage.url, "--json", "--after", re.search(r"--after (\S+)", first)[1]).stdout
    assert json.loads(rest)["units"] == stage.get("/api/status").json()["units"][2:]


def test_with_the_clock_held_no_news_is_not_good_news():
    with Stage("--retry-pause", "600") as stage:
        send(stage, "fine", VERIFIED)
        stage.restart()
        result = command("status", "--url", stage.url)
        assert (result.returncode, result.stdout[:11]) == (1, "Cannot tell")
        assert "The stage is holding its clock" in result.stdout
        slow = send(stage, "slow", AT_RISK)
        assert command("status", "--url", stage.url).returncode == 3
        assert "The stage is holding its clock" in command("explain", slow, "--url", stage.url).stdout


def test_watching_in_a_pipe_prints_changes_and_outlasts_the_stage():
    with Stage() as stage, Process([*COMMAND, "status", "--watch", "--json", "--url", stage.url]) as watch:
        until(lambda: watch.log().endswith("\n"))
        send(stage, "slow", AT_RISK)
        until(lambda: "timeout_risk" in watch.log())
        stage.kill()
        until(lambda: "no answer" in watch.log() and watch.log().endswith("\n"))
        lines = [json.loads(line) for line in watch.log().splitlines()]
        assert (lines[0]["units"], list(lines[-1]), watch.running) == ([], ["error"], True)


def test_watching_on_a_terminal_redraws_and_gives_the_cursor_back(stage):
    with Terminal([*COMMAND, "status", "--watch", "--url", stage.url]) as terminal:
        until(lambda: terminal.output().count("need a person") >= 2)
        terminal.popen.send_signal(signal.SIGINT)
        terminal.wait()
        output = terminal.output()
    assert output.rindex("\x1b[?25h") > output.rindex("\x1b[?25l")
    assert "\x1b[2J" not in output and "Traceback" not in output


def test_a_stage_that_has_never_had_a_receipt_says_where_to_send_them():
    with Stage() as stage:
        result = command("status", "--url", stage.url)
        assert result.returncode == 1
        assert "never had a receipt" in result.stdout and f"OTEL_DEADLINE_ENDPOINT={stage.url}" in result.stdout
        assert "doctor" in result.stdout
        assert "<h1>This stage has never had a receipt" in stage.get("/").text
        assert "od.DeadlineSpanProcessor()" in result.stdout
        send(stage, "fine", VERIFIED)
        assert command("status", "--url", stage.url, "--task", "Fine ").returncode == 0
        unknown = command("status", "--url", stage.url, "--task", "another")
        assert (unknown.returncode, "Known tasks: fine" in unknown.stdout) == (1, True)


def test_a_new_store_cannot_yet_tell_about_earlier_runs():
    with Stage("--retry-pause", "600", await_backlog=True) as stage:
        stage.post(request(Writer()(ago=500)))
        until(lambda: stage.metric("agent_run_stage_holding") == 1)
        result = command("status", "--url", stage.url)
        assert (result.returncode, result.stdout[:11]) == (1, "Cannot tell")
        assert "store is new" in result.stdout
