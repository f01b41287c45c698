"""A sweep spares the judge where it can. Whatever it skips, what it stores must be what the judge would say."""

import random
from collections import Counter, defaultdict

from otel_deadline.judge import judge, still_steady
from otel_deadline_processor.engine import journal, review
from tests.judge.cases import at, hex_id, receipts_of

STEP, END = 4, 400


def work(chance, handoff, second, until):
    """Mostly plain progress, with now and then something that the judge must see."""
    writer, changing = handoff or "run", True
    while (second := second + chance.choice((1, 3, 5, 8, 8, 13))) < until:
        step = {"at": second, "handoff": handoff, "by": writer}
        progress = step | {"event": "progress", "progress.changed": changing}
        wait = step | {"wait.id": str(second)}
        match chance.randrange(150):
            case 0 | 1 | 2:
                changing = not changing
            case 3:
                second += chance.choice((25, 70))
            case 4:
                yield progress | {"lost": True}
            case 5 | 6:
                yield progress | {"estimate": chance.choice((5, 300))}
            case 7:
                yield wait | {"event": "waiting", "wait.kind": chance.choice(("approval", "dependency"))}
                yield wait | {"event": "resumed", "at": (second := second + 30)}
            case 8:
                yield step | {"event": "accepted" if handoff else "started", "by": f"{writer}+"}
                writer += chance.choice(("+", "+", ""))
            case 9 if handoff:
                yield step | {"event": "cancel_requested", "by": f"canceller {second}"}
            case 10:
                yield step | {"event": "effect", "effect.key": "k", "effect.state": "started"}
            case 11:
                yield progress | {"trusted": False}
            case 12:
                yield progress | {"at": second + chance.choice((-50, 20, 45)), "sent": second}
            case _:
                yield progress
    if cause := chance.choice(("natural_finish", "timeout", "retrying", None)):
        yield {"at": second, "handoff": handoff, "by": writer, "event": "stopped", "stop.cause": cause}


def operation(chance):
    def terms():
        offered = {"deadline": chance.choice((150, 300, 9000)), "estimate": chance.choice((20, 100)), "margin": 15}
        stated = {name: value for name, value in offered.items() if chance.random() < 0.8}
        return stated | {"stall_after": chance.choice((20, 60, 600))}

    steps, parent = [{"at": 0, "event": "started", **terms()}], {}
    for depth in range(1, chance.randrange(1, 4)):
        handoff = {"handoff": f"h{depth}", "at": depth}
        steps += [handoff | {"event": "delegated", **terms(), **parent}, handoff | {"event": "accepted"}]
        parent = chance.choice(({}, {"handoff.parent_id": f"h{depth}"}))
    for handoff in dict.fromkeys(step.get("handoff") for step in steps):
        steps += work(chance, handoff, 3, chance.randrange(END))
    return steps


def deliveries(chance, steps):
    """Each receipt with the second at which it arrives: a few come late, and a few twice."""
    sent = [step.pop("sent", step["at"]) for step in steps if not step.get("lost")]
    for second, receipt in zip(sent, receipts_of(steps), strict=True):
        for delay in chance.choice(((0,),) * 50 + ((10,), (0, 20))):
            yield second + delay, receipt


def test_long_runs_are_stored_as_the_judge_would_have_them_at_every_moment(start, monkeypatch):
    chance, spared = random.Random(1), []
    for module in (journal, review):
        monkeypatch.setattr(module, "still_steady", lambda *given: spared.append(still_steady(*given)) or spared[-1])
    arriving = defaultdict(lambda: defaultdict(list))
    for name in range(30):
        for second, receipt in deliveries(chance, operation(chance)):
            arriving[-(-second // STEP) * STEP][name].append(receipt)

    rig, received, seen = start(lateness=5), defaultdict(list), set()
    for second in range(0, END + 100, STEP):
        rig.run_to(second)
        if second == 120:
            rig = start(lateness=5)
        for name, receipts in arriving[second].items():
            rig.take(receipts, name)
            received[name] += (receipt._replace(arrived=at(second)) for receipt in receipts)
        rig.sweep()
        expected = {
            (hex_id(name, 32), handoff or ""): (unit.verdict, unit.reason, " ".join(unit.findings))
            for name, receipts in received.items()
            for handoff, unit in judge(receipts, rig.stage.watermark.instant).units.items()
        }
        assert {row[1:3]: row[6:9] for row in rig.rows()} == expected, second
        counted = Counter(name for verdict, _, findings in expected.values() for name in (verdict, *findings.split()))
        assert sum(map(Counter, rig.reader.counts().values()), Counter()) == counted, second
        seen |= {reason for _, reason, _ in expected.values()}

    assert seen >= {"on_track", "looping", "silent", "budget_short", "running", "missing_receipts", "clock_skew"}
    assert sum(map(bool, spared)) > 200
