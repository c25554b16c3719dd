"""A diagnostic takes its parts from the error's attributes, regardless of the punctuation in them."""

from pathlib import Path

from msgspec import to_builtins

from goldgate.core.errors import ErrorLocation, SuiteError, TargetError
from goldgate.gcp.credentials import Diagnostic


def test_message_and_hint_of_several_sentences_are_not_split():
    location = ErrorLocation(Path("goldgate.yaml"), 3)
    error = SuiteError("`Acme Inc. v2` failed. It timed out.", hint="Start it. Then retry.", location=location)
    assert to_builtins(Diagnostic.from_error("Suite", error)) == {
        "name": "Suite",
        "ok": False,
        "found": "goldgate.yaml:3: `Acme Inc. v2` failed. It timed out",
        "remedy": "Start it. Then retry.",
    }


def test_error_without_a_hint_gets_the_default_remedy():
    diagnostic = Diagnostic.from_error("Model", TargetError("HTTP 500. Internal error."))
    assert diagnostic.found == "HTTP 500. Internal error"
    assert "`goldgate doctor`" in diagnostic.remedy
