"""The error that commands print as a message rather than a traceback."""


class UserError(Exception):
    """A fault in the user's data, settings or run. The message names the cause and the cure."""
