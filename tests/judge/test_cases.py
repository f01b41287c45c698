import pytest

from otel_deadline._judge import judge

from .cases import load_cases

CASES = load_cases()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    unit = judge(case.receipts(), case.now).units[case.handoff_id]
    assert (unit.verdict, unit.reason, sorted(unit.findings)) == (case.verdict, case.reason, case.findings)
