"""Notes: messages that the user should see, and that do not stop a command."""

import warnings


class NoteListener:
    """Receives notes. By default each becomes a Python warning."""

    def note(self, message: str) -> None:
        """Report `message` to the user."""
        warnings.warn(message, stacklevel=2)
