"""The one exception that users are meant to see."""


class InputError(ValueError):
    """A file or an option cannot be used. The message names the place and the remedy."""
