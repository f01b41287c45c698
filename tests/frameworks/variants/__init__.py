"""Other ways to run each framework than its driver's. Each function takes a `Script`, as a driver's `play` does."""

from otel_deadline._runtime import pauses


def once(play):
    """Marks a function that is a scenario of its own, and so is given only the script `healthy`."""
    play.once = True
    return play


def forget_pauses():
    """What follows knows as little of the pause as another process would."""
    pauses.remembered.clear()
