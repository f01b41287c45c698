"""Telling a person about the operations that need one.

`cause` finds the unit to name, `news` decides whether a destination should hear of it, and `notifier` delivers from the
store. The two kinds of destination are in `alertmanager` and `services`, and `text` has their words.
"""
