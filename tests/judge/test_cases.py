import pytest

from otel_deadline.judge import FINDINGS, URGENT_FINDINGS, VERDICTS, judge
from otel_deadline.judge.verdicts import ROWS

from .cases import load_cases

CASES = load_cases(with_surroundings=True)
OWN_ACTIONS = {"worker_lost": "why its process ended", "no_deadline": "pass timeout=", "no_estimate": "pass estimate="}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    unit = judge(case.receipts(), case.now, None, case.surroundings).units[case.handoff_id]
    assert (unit.verdict, unit.reason, sorted(unit.findings)) == (case.verdict, case.reason, case.findings)
    assert case.says in (None, unit.explain())
    if "looped" in case.findings:
        assert unit.next_action.startswith("A higher limit will not help")
    elif (urgent := URGENT_FINDINGS.keys() & case.findings) and not VERDICTS[case.verdict].needs_person:
        assert unit.next_action in [URGENT_FINDINGS[name] for name in urgent]
    elif case.reason in OWN_ACTIONS:
        assert OWN_ACTIONS[case.reason] in unit.next_action
    else:
        assert unit.next_action == VERDICTS[case.verdict].next_action


def test_cases_reach_every_verdict_and_finding():
    assert {case.verdict for case in CASES} == set(VERDICTS)
    assert {finding for case in CASES for finding in case.findings} == set(FINDINGS)


def test_case_names_are_unique():
    assert len({case.name for case in CASES}) == len(CASES)


def test_each_row_documents_the_reasons_that_it_gives():
    unused = set(ROWS)
    for case in CASES:
        facts = judge(case.receipts(), case.now, None, case.surroundings).units[case.handoff_id]._facts
        row = next(row for row in ROWS if row(facts))
        unused.discard(row)
        by_gap_rule = case.reason == "missing_receipts" and ROWS[row][-1] in "†‡"
        assert by_gap_rule or f"`{case.reason}`" in ROWS[row] + row.__doc__, case.name
    assert not unused
