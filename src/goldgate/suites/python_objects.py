"""Converts checks and cases that were passed as Python objects into a form that can be stored."""

from msgspec.structs import replace

from goldgate.core.errors import SuiteError, ValidationError
from goldgate.core.records import Case, Check
from goldgate.core.values import copy_json
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.functions import get_function_name


def to_storable_check(check: Check, context: SuiteContext) -> Check:
    """Return `check` with each function replaced by its name in `context.functions`."""
    if callable(check.rubric_prompt):
        raise SuiteError(
            f"the function `{get_function_name(check.rubric_prompt)}` cannot be a `rubricPrompt`.",
            hint="Pass a template that prints {{ output }}.",
        )
    if check.checks:
        return replace(check, checks=tuple(to_storable_check(member, context) for member in check.checks))
    if not callable(check.value):
        return check
    return replace(check, value=context.functions.register(check.value, context.scripts))


def to_storable_case(case: Case, context: SuiteContext) -> Case:
    """Return a deep copy of `case` that contains only JSON data. Raises `ValidationError`."""
    try:
        return copy_json(replace(case, checks=tuple(to_storable_check(check, context) for check in case.checks)))
    except (AttributeError, TypeError, ValueError) as error:
        raise ValidationError(
            f"a case must hold text and JSON data, and `Check` objects as its checks: {error}."
        ) from None
