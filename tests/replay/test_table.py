from rich.cells import cell_len

from otel_deadline.judge import FINDINGS, VERDICTS
from otel_deadline_processor.outputs.table import table

OPERATION = "0123456789abcdef" * 2


def unit(verdict="working", reason="on_track", **fields):
    common = {"operation_id": OPERATION, "handoff_id": None, "task": "export", "findings": []}
    return common | {"verdict": verdict, "reason": reason, "next_action": VERDICTS[verdict].next_action} | fields


def test_a_handoff_stands_under_its_operation_even_without_its_run():
    units = [unit(), unit(handoff_id="a" * 16), unit(operation_id="f" * 32, handoff_id="b" * 16, task=None)]
    assert table(units, 80).splitlines() == [
        "OPERATION                         TASK    VERDICT",
        "0123456789abcdef0123456789abcdef  export  working/on_track",
        "  handoff aaaaaaaaaaaaaaaa        export  working/on_track",
        "ffffffffffffffffffffffffffffffff",
        "  handoff bbbbbbbbbbbbbbbb        -       working/on_track",
        "",
        "3 working",
    ]


def test_everything_fits_80_columns_and_nothing_is_lost():
    units = [unit(verdict) for verdict in VERDICTS]
    units += [unit("stalled", "timeout_without_progress", task="語" * 128, findings=list(FINDINGS))]
    text = table(units, 80)
    assert max(map(cell_len, text.splitlines())) <= 80
    assert text.count(OPERATION) == len(units)
    assert text.count("語") >= 128
    assert all(word in text for word in ("stalled/timeout_without_progress", *FINDINGS))


def test_the_summary_is_worst_first():
    text = table([unit(), unit("timeout_risk"), unit(), unit("failed")], 200)
    assert text.splitlines()[-3:] == [
        f"1 failed: {VERDICTS['failed'].next_action}",
        f"1 timeout_risk: {VERDICTS['timeout_risk'].next_action}",
        "2 working",
    ]


def test_a_label_stays_text():
    text = table([unit(task="[red]é\x1b[2J\x9b\r\n\u202e:smile:")], 200)
    assert r"[red]é\x1b[2J\x9b\r\n\u202e:smile:" in text
    assert text.replace("\n", "").isprintable()


def test_no_units_or_no_room():
    assert table([], 80).startswith("OPERATION")
    assert OPERATION in table([unit(task="a-long-task", findings=["late"])], 1)
