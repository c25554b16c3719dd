"""JavaScript regular expressions with a timeout."""

import sys

from regress import Regex, RegressError

from goldgate.core.errors import ValidationError
from goldgate.core.values import truncate_text
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.regex_timeout import compute_safe_length
from goldgate.runtime.scripts.code import reference_inline_code
from goldgate.runtime.scripts.worker import ScriptTimeoutError

SEARCH_TIMEOUT_SECONDS = 5.0
_SEARCH_SOURCE = "import regress\nreturn regress.Regex(pattern).find(text) is not None"


class Pattern:
    """A compiled JavaScript regular expression.

    The engine backtracks and cannot be interrupted, so text longer than `safe_length` is searched in a worker process.
    The `regex` package has a timeout, but its syntax and character classes are not JavaScript's.
    """

    def __init__(self, source: str) -> None:
        try:
            self._find = Regex(source).find
        except RegressError as error:
            hint = "The syntax is JavaScript's: for any letter case write (?i:...), not (?i)."
            raise ValidationError(
                f"/{truncate_text(source, 80)}/ is not a valid regular expression: {error}.", hint=hint
            ) from None
        self._source = source
        self.label = truncate_text(source, 80)
        self.safe_length = compute_safe_length(source)

    def search(self, text: str) -> bool:
        return self._find(text) is not None

    async def search_in_worker(self, text: str, context: SuiteContext) -> bool:
        script = context.scripts.get_script(
            reference_inline_code("python", _SEARCH_SOURCE, ("pattern", "text")), interpreter=sys.executable
        )
        try:
            return bool(await script([self._source, text], min(SEARCH_TIMEOUT_SECONDS, context.scorer_timeout)))
        except ScriptTimeoutError as error:
            raise ScriptTimeoutError(f"/{self.label}/ backtracks too much on this output: {error}") from None
