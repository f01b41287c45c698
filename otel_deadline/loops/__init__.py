"""Tells progress from repetition. The SDK applies these rules to live calls, and the stage to finished spans.

`results` and `noise` reduce a call to what is compared. `progress` counts the repeats, with `repeats` as its memory
and `polling` to excuse those that follow a pause. Nothing here does I/O or reads the real time.
"""
