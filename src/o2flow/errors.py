"""The one error type whose text is meant for users."""


class UserError(Exception):
    """Bad input, a bad setting or a missing resource. The text names the cause, and is shown without a traceback."""


class FormatError(UserError):
    """Data that does not follow its format. Whoever knows where it came from adds that."""
