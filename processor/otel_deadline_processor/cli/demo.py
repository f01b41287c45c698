"""`otel-deadline demo`."""

from typing import Annotated

import typer

from otel_deadline_processor.errors import SetupError


def demo(
    *,
    stay: Annotated[bool, typer.Option("--stay", help="Keep the stage and its page up until Ctrl-C.")] = False,
    http: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="A loopback address for the stage.", show_default="a free port")
    ] = "127.0.0.1:0",
) -> None:
    """Watch a stage judge real agents. Needs no Collector, Docker or key."""
    from otel_deadline_processor.access import is_loopback
    from otel_deadline_processor.demo.show import run
    from otel_deadline_processor.web.ports import Address

    if not is_loopback(Address.parse("--http", http).host):
        raise SetupError("the demo's stage has no tokens, so --http must be a loopback address such as 127.0.0.1:4318")
    raise typer.Exit(run(http, stay=stay))
