def of(seen, event):
    return [receipt for receipt in seen.receipts if receipt["event"] == event]


def causes(seen):
    return [receipt["stop.cause"] for receipt in of(seen, "stopped")]


def judged(seen, subject=None, after=0):
    unit = seen.unit(subject, after=after)
    return f"{unit.verdict}/{unit.reason}"
