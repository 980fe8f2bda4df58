"""The error and the warning that this package addresses to its users."""


class DBNError(ValueError):
    """Bad input, a bad setting or a failed run. The message says what to do about it."""


class DBNWarning(UserWarning):
    """The work went on, but the result needs a second look."""
