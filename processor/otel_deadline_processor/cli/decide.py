"""`otel-deadline resolve` and `otel-deadline verify`: what a person tells the stage."""

from contextlib import suppress
from typing import Annotated, Any, Final

import typer

from otel_deadline_processor.access import DEFAULT_URL, read_token
from otel_deadline_processor.cli.remote import Pasted, Url, connect, locate
from otel_deadline_processor.errors import SetupError, Unavailable

_SHORTEST_PREFIX: Final = 8
"""A shorter one could be a mistyped ref that happens to begin some other operation's ID."""

Note = Annotated[str | None, typer.Option(help="Why, in up to 128 characters. It is kept with the operation.")]


def resolve(pasted: Pasted, *, url: Url = DEFAULT_URL, note: Note = None) -> None:
    """Mark an operation as dealt with, until something new goes wrong.

    It leaves the list, the alerts and the notifications. Its verdicts and their history stay as they are.
    """
    answer = _decide(url, pasted, "resolve", {"note": note})
    if answer["changed"]:
        print(f"Resolved {answer['operation_id']}. It needs a person again only if something new goes wrong.")
    else:
        print(f"Nothing in {answer['operation_id']} needs a person, so nothing was recorded.")


def verify(
    pasted: Pasted,
    *,
    passed: Annotated[bool, typer.Option("--passed", help="The result is there.")] = False,
    failed: Annotated[bool, typer.Option("--failed", help="The result is missing or wrong.")] = False,
    handoff: Annotated[str | None, typer.Option(metavar="ID", help="The check is of this handoff.")] = None,
    url: Url = DEFAULT_URL,
    note: Note = None,
) -> None:
    """Record that you have checked a run's result yourself."""
    from otel_deadline_processor.outputs.table import verdict_of
    from otel_deadline_processor.outputs.wording import needs_person

    if passed == failed:
        raise typer.BadParameter("say how the check went, with either --passed or --failed")
    fields = {"verified": passed, "note": note, "handoff_id": handoff and handoff.strip()}
    answer = _decide(url, pasted, "verify", fields)
    operation, handoff = answer["operation_id"], answer["handoff_id"]
    name = f"handoff {handoff} of {operation}" if handoff else operation
    print(f"Recorded a {'passed' if passed else 'failed'} check of {name}.")
    with suppress(SetupError, Unavailable):  # The check is recorded, even if this token may not read.
        for unit in connect(url).get(f"/api/operations/{operation}", "units")["units"]:
            if unit["handoff_id"] == handoff:
                print(f"Its verdict is now {verdict_of(unit)}.")
                if passed and needs_person(unit):
                    print(f"It still needs a person. If it is dealt with, run: otel-deadline resolve {operation}")


def _decide(url: str, pasted: str, decision: str, fields: dict[str, Any]) -> dict[str, Any]:
    client, token = connect(url), read_token("operator") or read_token("write")

    def send(operation: str, handoff: str | None) -> dict[str, Any]:
        of_unit = {"handoff_id": fields["handoff_id"] or handoff} if decision == "verify" else {}
        return client.post(f"/api/operations/{operation}/{decision}", "operation_id", fields | of_unit, token)

    return locate(client, pasted, send, _SHORTEST_PREFIX)
