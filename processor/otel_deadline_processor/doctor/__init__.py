"""`otel-deadline doctor`. It runs beside an agent, so it imports nothing that needs the `processor` extra."""

import argparse
import os
from collections.abc import Sequence

from otel_deadline_processor.durations import read_duration

SUMMARY = "Check, in an agent's environment, that its receipts reach a stage."


def add_options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    """Add the command's options to `parser`. They are returned for the manual's table."""
    url = parser.add_argument(
        "--url",
        default=os.environ.get("OTEL_DEADLINE_URL"),
        help="The stage's HTTP address, or OTEL_DEADLINE_URL. By default, where receipts go if that is a stage, "
        "and otherwise a stage's usual address on this machine.",
    )
    wait = parser.add_argument(
        "--wait", default="10s", metavar="DURATION", help="How long the test message may take (default 10s)."
    )
    return [url, wait]


def main(arguments: Sequence[str]) -> int:
    """Run the command with `arguments`, and return its exit code. Raises `SystemExit` for help or a wrong argument."""
    parser = argparse.ArgumentParser("otel-deadline doctor", description=SUMMARY)
    add_options(parser)
    options = parser.parse_args(arguments)
    try:
        wait = read_duration(options.wait)
    except ValueError as error:
        parser.error(f"--wait: {error}")

    from otel_deadline_processor.doctor.checkup import Checkup

    return Checkup(options.url, wait).run()
