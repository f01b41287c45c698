"""docs/tutorial.md, followed block by block on free ports."""

import os
import re
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.servers import ROOT, Process, free_port, listening, until


def shows(printed, expected):
    """Whether each line of `expected` is in `printed`. Spacing and counts may differ."""

    def plain(text):
        return re.sub(r"\d+", "N", " ".join(text.split()))

    return all(plain(line) in plain(printed) for line in expected.splitlines())


def test_the_tutorial_leads_to_a_notification_and_a_verified_run(tmp_path):
    inbox_port, stage_port = free_port(), free_port()
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8").replace("9000", str(inbox_port))
    # The first block installs what the tests' own environment already has.
    _, *blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    commands, outputs = (iter([text for kind, text in blocks if kind == wanted]) for wanted in ("sh", "text"))
    for kind, text in blocks:
        if kind == "python":
            (tmp_path / text.split()[1]).write_text(text, encoding="utf-8")
    env = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "OTEL_DEADLINE_ENDPOINT": f"http://127.0.0.1:{stage_port}",
        "OTEL_DEADLINE_URL": f"http://127.0.0.1:{stage_port}",
        "XDG_STATE_HOME": tmp_path,
        "NO_PROXY": "127.0.0.1",
    }

    with ExitStack() as terminals:

        def start(line, **options):
            return terminals.enter_context(Process(["env", *shlex.split(line)], env=env, cwd=tmp_path, **options))

        def printed_by(line):
            command = start(line)
            command.wait(120)
            return command.log()

        inbox = start(next(commands), ready=lambda: listening(inbox_port))
        start(f"{next(commands)} --http 127.0.0.1:{stage_port} --grpc off", ready=lambda: listening(stage_port))

        agent, message = start(next(commands)), next(outputs)
        until(lambda: shows(inbox.log(), message) or not agent.running, 120)
        assert agent.running, "The loop must be caught before the agent ends"
        assert agent.wait(120) == 0 and "Sorry, I found nothing." in agent.log()

        status, stopped = next(commands), next(outputs)
        until(lambda: shows(printed_by(status), stopped))

        (job, status), verified = next(commands).splitlines(), next(outputs)
        printed_by(job)
        until(lambda: shows(printed_by(status), verified))

    assert [*commands, *outputs] == []
