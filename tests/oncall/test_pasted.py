"""Whatever the product or a log shows of a run can be pasted back to find it."""

import pytest

from otel_deadline_processor.outputs.notify.text import inert
from otel_deadline_processor.outputs.wording import printable
from otel_deadline_processor.web.pasted import find, having, id_in
from tests.judge.cases import hex_id

from .test_search import JOB, TRACE, rig, started  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def location(tmp_path):
    """None of this depends on the engine."""
    return str(tmp_path / "stage.db")


def found(rig, pasted):
    return [match.row.operation for match in find(rig.reader, pasted)]


@pytest.mark.parametrize("ref", ["bob@example.com", "#12", "job:42", "<!here> *x*\x1b\n2", r"C:\new\tax.pdf", "f(x)"])
def test_a_ref_is_found_as_a_message_a_page_or_a_terminal_shows_it(rig, ref):
    rig.send([started(ref=ref)], "odd")
    in_message, on_screen = inert(ref), printable(ref)
    for pasted in (in_message, f"Ref: {in_message}", f"({in_message})", f"ref {on_screen}", f"ref: {on_screen};"):
        assert found(rig, pasted) == [hex_id("odd", 32)], pasted
        assert [row.ref for row in having(rig.reader, pasted, None)] == [ref], pasted


def test_an_exact_ref_wins_and_a_caption_makes_no_prefix(rig):
    rig.send([started(ref="Job-42.")], "dotted")
    assert found(rig, "Job-42.") == [hex_id("dotted", 32)]
    assert having(rig.reader, "Job-42.", TRACE) == []
    for nothing in (f"ref: {JOB[:8]}", "ref:", "()", r"\ud800", "\ud800"):
        assert found(rig, nothing) == []


def test_a_line_with_one_id_in_it_finds_that_run(rig):
    for line in (f'"trace_id": "0x{TRACE}",', f"{{'trace_id': '{TRACE}'}}", f"12:00 ERROR [{TRACE}] no file"):
        assert (found(rig, line), id_in(line)) == ([JOB], TRACE)
    assert found(rig, f"{JOB}  invoice (shop)  failed/error") == found(rig, f"{JOB}.json") == [JOB]
    assert found(rig, f"{JOB} and {hex_id('other', 32)}") == []
