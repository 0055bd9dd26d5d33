"""The one error type whose text is meant for users."""


class UserError(Exception):
    """Bad input, a bad setting or a missing resource. The text names the cause, and is shown without a traceback."""
