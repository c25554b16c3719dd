"""Expands a test into cases: applies `defaultTest`, takes the product of list variables, and splits `turns`."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from goldgate.core.errors import ValidationError
from goldgate.core.records import Case, CaseSteps, Check
from goldgate.core.values import to_text
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.registry import find_scorer
from goldgate.suites.cases.tests import merge_test_options
from goldgate.suites.cases.variables import expand_variable, read_vars_file, resolve_variables
from goldgate.suites.schema import JsonObject, TestOptions, TestSpec, TurnSpec

MAX_EXPANSION = 1_000_000
USER_VARIABLE = "user"
_NO_OPTIONS = TestOptions()
_NO_STEPS = CaseSteps()

type VariantSelector = Callable[[list[str] | None, list[str] | None], tuple[int, ...] | None]
"""Maps a test's `providers` and `prompts` to the indexes of the variants that run it, or to None for all."""


class CaseExpander:
    """Builds cases from tests and data rows, with the suite's `defaultTest` applied."""

    def __init__(
        self,
        defaults: TestSpec,
        context: SuiteContext,
        select_variants: VariantSelector,
        *,
        has_prompt_function: bool,
    ) -> None:
        """With `has_prompt_function`, cases keep the unrendered text of their variables for that function."""
        self._defaults = defaults
        self._context = context
        self._select_variants = select_variants
        self._has_prompt_function = has_prompt_function
        self._default_vars: JsonObject = defaults.vars if isinstance(defaults.vars, dict) else {}
        self.variables = frozenset(self._default_vars)
        """The variables that every case gets."""
        self._default_options = defaults.options or _NO_OPTIONS
        self._default_steps = self._build_steps(TestSpec(), self._default_options)
        self._has_only_default_checks = defaults == TestSpec(vars={}, checks=defaults.checks)
        self._conversation_count = 0

    def expand_test(self, test: TestSpec) -> Iterator[Case]:
        """Yield one case for each combination of list variables and each turn. Raises `ValidationError`."""
        defaults = self._defaults
        options = self._default_options
        steps = self._default_steps
        if test.options or test.provider or test.assert_scoring_function:
            options = merge_test_options(options, test.options) or _NO_OPTIONS
            steps = self._build_steps(test, options)
        test_vars = test.vars if isinstance(test.vars, dict) else read_vars_file(test.vars, self._context)
        metadata = test.metadata or {}
        default_metadata = defaults.metadata or {}
        case = Case(
            vars=self._default_vars | test_vars,
            expected=defaults.expected if test.expected is None else test.expected,
            id=_get_first_text(test.id) or "",
            category=_get_first_text(
                test.category, metadata.get("category"), defaults.category, default_metadata.get("category")
            ),
            difficulty=_get_first_text(
                test.difficulty, metadata.get("difficulty"), defaults.difficulty, default_metadata.get("difficulty")
            ),
            description=_get_first_text(test.description),
            metadata=default_metadata | metadata,
            checks=test.checks or (),
            threshold=defaults.threshold if test.threshold is None else test.threshold,
            default_checks=not options.disable_default_asserts,
            prefix=options.prefix or "",
            suffix=options.suffix or "",
            recorded=defaults.provider_output if test.provider_output is None else test.provider_output,
            variants=self._select_variants(test.providers or defaults.providers, test.prompts or defaults.prompts),
            steps=steps,
        )
        if not test.turns and not test.options and all(map(_is_literal, case.vars.values())):
            yield case
            return
        for combination in self._expand_variables(case, expand_lists=not options.disable_var_expansion):
            for turn in self._expand_turns(combination, test.turns) if test.turns else [combination]:
                yield self._resolve_variables(self._apply_test_judge(turn, test.options), turn.vars)

    def apply_defaults(self, case: Case) -> Case:
        """Return the data row `case` with the defaults applied. Its own values are never templates or file names."""
        if self._has_only_default_checks:
            return replace(case, is_data=True, steps=None)
        defaults = self._defaults
        default_metadata = defaults.metadata or {}
        case = replace(
            case,
            expected=defaults.expected if case.expected is None else case.expected,
            category=case.category or _get_first_text(defaults.category, default_metadata.get("category")),
            difficulty=case.difficulty or _get_first_text(defaults.difficulty, default_metadata.get("difficulty")),
            metadata=default_metadata | case.metadata,
            threshold=defaults.threshold if case.threshold is None else case.threshold,
            prefix=case.prefix or self._default_options.prefix or "",
            suffix=case.suffix or self._default_options.suffix or "",
            variants=self._select_variants(defaults.providers, defaults.prompts),
            steps=self._default_steps,
            is_data=True,
        )
        return self._resolve_variables(case, self._default_vars, case.vars)

    def _build_steps(self, test: TestSpec, options: TestOptions) -> CaseSteps | None:
        steps = CaseSteps(
            transform_vars=options.transform_vars,
            config=options.config,
            provider=test.provider or self._defaults.provider,
            transform=options.transform or options.postprocess,
            scoring=test.assert_scoring_function or self._defaults.assert_scoring_function,
            store_as=options.store_output_as,
            hide_history=bool(options.disable_conversation_var),
            serial=bool(options.run_serially),
        )
        return None if steps == _NO_STEPS else steps

    def _expand_variables(self, case: Case, *, expand_lists: bool) -> Iterator[Case]:
        value_lists = [
            expand_variable(name, value, self._context, expand_lists=expand_lists) for name, value in case.vars.items()
        ]
        case_count = math.prod(map(len, value_lists))
        if case_count > MAX_EXPANSION:
            raise ValidationError(
                f"its lists expand to {case_count:,} cases, past the limit of {MAX_EXPANSION:,}.",
                "vars",
                hint="If the lists are values, set `options: {disableVarExpansion: true}`.",
            )
        for number, values in enumerate(itertools.product(*value_lists), 1):
            case_id = f"{case.id}#{number}" if case.id and case_count > 1 else case.id
            yield replace(case, vars=dict(zip(case.vars, values, strict=True)), id=case_id)

    def _expand_turns(self, case: Case, turns: list[TurnSpec | str]) -> Iterator[Case]:
        """Yield one case for each turn. The test's checks apply to every turn, and its `expected` to the last."""
        self._conversation_count += 1
        conversation = f"turns {case.id or self._conversation_count}"
        for number, entry in enumerate(turns, 1):
            turn = TurnSpec(user=entry) if isinstance(entry, str) else entry
            if not (turn.user or turn.vars):
                raise ValidationError(
                    "a turn needs `user`, the message, or `vars` for the prompt.", "turns", number - 1
                )
            yield replace(
                case,
                vars=case.vars | (turn.vars or {}) | ({USER_VARIABLE: turn.user} if turn.user else {}),
                expected=case.expected if turn.expected is None and number == len(turns) else turn.expected,
                id=case.id and f"{case.id}/{number}",
                description=_get_first_text(
                    turn.description, case.description and f"{case.description}, turn {number}"
                ),
                checks=(*case.checks, *(turn.checks or ())),
                threshold=case.threshold if turn.threshold is None else turn.threshold,
                conversation=conversation,
                turn=number,
            )

    def _apply_test_judge(self, case: Case, options: TestOptions | None) -> Case:
        """Return `case` with the test's judge and rubric prompt on all its checks, the default ones included."""
        if options is None or not (options.provider or options.rubric_prompt):
            return case
        default_checks = (self._defaults.checks or ()) if case.default_checks else ()
        checks = tuple(_set_default_judge(check, options) for check in (*default_checks, *case.checks))
        return replace(case, checks=checks, default_checks=False)

    def _resolve_variables(self, case: Case, definitions: JsonObject, data: JsonObject | None = None) -> Case:
        values, pending, unrendered = resolve_variables(definitions, self._context, data)
        steps = replace(
            case.steps or _NO_STEPS, pending=pending, unrendered=unrendered if self._has_prompt_function else {}
        )
        return replace(case, vars=values, steps=None if steps == _NO_STEPS else steps)


def _get_first_text(*values: Any) -> str | None:
    """Return the first of `values` that is not None, as text."""
    for value in values:
        if value is not None:
            return to_text(value)
    return None


def _is_literal(value: Any) -> bool:
    """Return whether a variable's `value` needs no expansion, loading, trimming or rendering."""
    if type(value) is str:
        return "{" not in value and not value.startswith("file://") and not value.endswith("\n")
    return type(value) is not list


def _set_default_judge(check: Check, options: TestOptions) -> Check:
    """Return `check` with the judge and rubric prompt of `options`, where it uses a model and sets none itself."""
    if check.checks:
        return replace(check, checks=tuple(_set_default_judge(member, options) for member in check.checks))
    scorer = find_scorer(check.type.removeprefix("not-"))
    if not scorer or not scorer.setup:
        return check
    has_embedding_model = isinstance(options.provider, dict) and "embedding" in options.provider
    is_provider_usable = has_embedding_model or not check.type.endswith("similar")
    return replace(
        check,
        provider=check.provider or (options.provider if is_provider_usable else None),
        rubric_prompt=check.rubric_prompt or options.rubric_prompt,
    )
