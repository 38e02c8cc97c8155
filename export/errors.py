"""The error that every package raises for a user's mistake."""


class UsageError(ValueError):
    """A mistake in the call or the input. The message names the cause and the fix."""
