"""Callbacks for observing a run in progress."""

from goldgate.core.notes import NoteListener
from goldgate.evaluation.run import Run
from goldgate.evaluation.runner import Progress


class Watcher(NoteListener):
    """Subclass it and override any method. Each is called on the run's event loop, so it must not block."""

    def started(self, run: Run) -> None:
        """Receive `run` after validation and before the first call."""

    def progress(self, progress: Progress) -> None:
        """Receive the trial counts, ten times a second and once at the end."""

    def confirming(self, progress: Progress) -> None:
        """Receive the counts of a gate's extra samples, at the same rate. `progress.total` grows with each round."""
