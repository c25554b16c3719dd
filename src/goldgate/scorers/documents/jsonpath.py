"""RFC 9535 JSONPath over the list of an output's blocks. It is imported only by a check that has a path."""

from functools import cache
from typing import Any

from jsonpath import JSONPath, JSONPathEnvironment, JSONPathError
from jsonpath.filter import StringLiteral
from jsonpath.function_extensions import Match
from jsonpath.segments import JSONPathChildSegment
from jsonpath.selectors import NameSelector

from goldgate.core.errors import KeyPath, ScorerError, ValidationError
from goldgate.core.values import quote_value

_MATCH_TIMEOUT_SECONDS = 1.0


class _TimedMatch(Match):
    """`match()` or `search()` with a timeout, since the engine backtracks and the text is a model's."""

    def __init__(self, method: str) -> None:
        super().__init__(thread_safe=True)
        self._method = method

    def __call__(self, value: object, pattern: object) -> bool:
        if not (isinstance(value, str) and isinstance(pattern, str)):
            return False
        compiled = self.check_cache(pattern)
        if not compiled:
            return False
        try:
            return bool(getattr(compiled, self._method)(value, timeout=_MATCH_TIMEOUT_SECONDS))
        except TimeoutError:
            raise ScorerError(f"the pattern {quote_value(pattern)} backtracks too much on this output") from None


class _Environment(JSONPathEnvironment):
    max_recursion_depth = 200  # Greater than the maximum nesting depth of a block.

    def setup_function_extensions(self) -> None:
        super().setup_function_extensions()
        self.function_extensions |= {"match": _TimedMatch("fullmatch"), "search": _TimedMatch("search")}

    def validate_function_extension_signature(self, token: Any, args: list[Any]) -> list[Any]:
        """Reject an invalid pattern, which by the standard would silently match nothing."""
        args = super().validate_function_extension_signature(token, args)
        function = self.function_extensions[token.value]
        if not (isinstance(function, _TimedMatch) and isinstance(args[1], StringLiteral)):
            return args
        if not function.check_cache(args[1].value):
            hint = "The syntax is I-Regexp (RFC 9485), which has no `\\d`, `\\w` or `(?...)`: write `[0-9]`."
            raise ValidationError(
                f"{quote_value(args[1].value)} is not a valid pattern for `{token.value}()`.", hint=hint
            )
        return args


@cache
def _get_environment() -> _Environment:
    return _Environment(strict=True)


class Query:
    """A compiled JSONPath. Raises `ValidationError`."""

    def __init__(self, source: str) -> None:
        self.source = source
        try:
            compiled = _get_environment().compile(source)
        except JSONPathError as error:
            example = "$[?@.type == 'form'].fields[*]"
            raise ValidationError(
                f"`{source}` is not a JSONPath: {error.message}.", hint=f"Write a path such as `{example}`."
            ) from None
        assert isinstance(compiled, JSONPath)
        first = compiled.segments[0] if compiled.segments else None
        if isinstance(first, JSONPathChildSegment) and all(
            isinstance(selector, NameSelector) for selector in first.selectors
        ):
            raise ValidationError(
                f"`$` is the list of blocks, so `{source}` can select nothing.", hint=f"Write `$[*]{source[1:]}`."
            )
        self._compiled = compiled

    def __call__(self, values: list[Any]) -> dict[KeyPath, Any]:
        """Return the selected values by key path, so that a value which the query reaches several times counts once."""
        return {match.parts: match.obj for match in self._compiled.finditer(values)}
