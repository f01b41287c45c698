"""The stage's two kinds of error: those that the operator must fix, and those that pass."""


class SetupError(Exception):
    """Something that the operator must change. The message is one line, and says what to do."""


class Unavailable(Exception):
    """A passing fault, such as a full disk or overload. Nothing was written, and the caller should try again."""
