"""The two ways in which the stage says no."""


class SetupError(Exception):
    """Something that the operator must change. The message is one line, and says what to do."""


class Unavailable(Exception):
    """A passing fault, such as a full disk or overload. Nothing was written, and the caller should try again."""
