"""Receipts from an agent's finished spans, for `--read-spans`. It does no I/O.

1. `notes` reduces each span, as it arrives, to a `Note` that holds none of its content.
2. `runs` arranges all the notes of a trace into runs, with their handoffs and calls.
3. `receipts` plays a run through the SDK's own loop rule, and writes the receipts that the SDK would have.

A span may come late or twice, and children come before their parents. So a run's receipts are never added to: when a
span joins the run, they are all written again from the set of notes. That is why order and duplicates change nothing.
"""
