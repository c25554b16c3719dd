"""The prebuilt judges of Vertex AI, as the installed SDK defines them."""

import runpy
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from goldgate.core.errors import ValidationError
from goldgate.gcp.credentials import GCP_EXTRA_HINT

RATING_SCALES = {"safety": (0, 1), "multi_turn_safety": (0, 1), "groundedness": (0, 1), "verbosity": (-2, 2)}
DEFAULT_RATING_SCALE = (1, 5)


def _read_private_sdk_constants(package: str, relative_path: str) -> dict[str, Any]:
    """Execute one file of the SDK without importing `package`, and return its globals.

    Private API: the public import takes four seconds and needs pandas. See tests/gcp/test_library_contracts.py.
    """
    spec = find_spec(package)
    path = Path(spec.origin).parent / relative_path if spec and spec.origin else None
    if path is None or not path.is_file():
        raise ValidationError(
            "Vertex AI's prebuilt judges need version 2 of google-cloud-aiplatform, from the `gcp` extra.",
            hint=GCP_EXTRA_HINT,
        )
    return runpy.run_path(str(path))


@cache
def load_prompt_templates() -> dict[str, str]:
    """Return the prompt templates by judge name, such as `fluency` or `pairwise_fluency`."""
    constants = _read_private_sdk_constants("vertexai", "evaluation/metrics/_default_templates.py")
    suffix = "_PROMPT_TEMPLATE"
    return {name.removesuffix(suffix).lower(): text for name, text in constants.items() if name.endswith(suffix)}


@cache
def list_managed_metrics() -> list[str]:
    """Return the versioned names of the rubric-based text metrics that the service manages."""
    constants = _read_private_sdk_constants("agentplatform", "_genai/_evals_constant.py")
    return sorted(name for name in constants["SUPPORTED_PREDEFINED_METRICS"] if not name.startswith("gecko"))
