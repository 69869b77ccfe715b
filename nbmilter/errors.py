"""The one exception whose text is meant for the sysadmin."""


class UserError(Exception):
    """A problem that the user can fix. The text names the cause and, if known, the fix."""
