import time


def of(seen, event):
    return [receipt for receipt in seen.receipts if receipt["event"] == event]


def causes(seen):
    return [receipt["stop.cause"] for receipt in of(seen, "stopped")]


def judged(seen, subject=None, after=0):
    unit = seen.unit(subject, after=after)
    return f"{unit.verdict}/{unit.reason}"


def eventually(condition, limit=60):
    give_up = time.monotonic() + limit
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.01)
    return result
