"""The environment variables that configure Google Cloud commands."""

import os
from pathlib import Path

from goldgate.evaluation.watcher import Watcher
from goldgate.suites.document import read_env_file


def read_environment() -> dict[str, str]:
    """Return the variables of `.env` in the working directory, overridden by those of the process."""
    path = Path.cwd() / ".env"
    file_variables = read_env_file(path, Watcher().note) if path.is_file() else {}
    return file_variables | dict(os.environ)
