"""Applies a suite's checks to its trials."""

from collections.abc import Awaitable, Callable, Container, Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from goldgate.core.errors import ScorerError, ValidationError
from goldgate.core.hashing import compute_hash
from goldgate.core.outcome import compute_named_metrics, flatten_scores
from goldgate.core.records import Case, Check, Failure, Result, Score, Trial, Verdict
from goldgate.core.values import encode
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.scripts.host import Script
from goldgate.runtime.scripts.worker import ScriptError
from goldgate.scorers.aggregation import apply_judge_choice, combine_scores, rank_by_max_score, run_checks
from goldgate.scorers.compiled_check import CompiledCheck
from goldgate.scorers.deterministic.code import has_verdict, parse_grade
from goldgate.scorers.registry import ScorerInput

_MAX_CACHED_CHECKS = 4096


class _CheckKey(bytes):
    """The JSON of `check`, as its cache key. A check can contain lists and dicts, so it is not hashable itself."""

    check: Check


class CheckRunner:
    """Scores each trial with the suite's default checks and its case's own."""

    def __init__(self, context: SuiteContext) -> None:
        self._context = context
        self.default_checks: list[CompiledCheck] = []
        self.after_each: Callable[[Result], Awaitable[Result]] | None = None
        """A hook that receives each result and returns the result to store."""
        self._compile_cached = lru_cache(_MAX_CACHED_CHECKS)(self._compile_uncached)
        self._measures_calls = False
        self._compares = False

    def compile_check(self, check: Check) -> CompiledCheck:
        key = _CheckKey(encode(check))
        key.check = check
        return self._compile_cached(key)

    def _compile_uncached(self, key: _CheckKey) -> CompiledCheck:
        compiled = CompiledCheck(key.check, self._context)
        self._measures_calls |= compiled.measures_call
        self._compares |= compiled.definition.compares
        return compiled

    def validate(self, case: Case, deferred_names: Container[str], output_names: Container[str]) -> list[CompiledCheck]:
        """Return the compiled checks of `case` itself. Raises `ValidationError` if any check cannot score it."""
        case_checks = []
        for index, check in enumerate(case.checks):
            try:
                compiled = self.compile_check(check)
                case_checks.append(compiled)
                if compiled.needs_case_validation:
                    compiled.validate(case, deferred_names, output_names)
            except ValidationError as error:
                raise error.prepend_path("assert", index) from None
        for compiled in self.default_checks if case.default_checks else ():
            if compiled.needs_case_validation:
                compiled.validate(case, deferred_names, output_names)
        if self._compares:
            self._validate_ranking_checks(case)
        if case.steps and case.steps.transform:
            self._context.compile_expression(case.steps.transform, "output", "context")
        if case.steps and case.steps.scoring:
            self._get_scoring_script(case.steps.scoring)
        return case_checks

    def _validate_ranking_checks(self, case: Case) -> None:
        definitions = [check.definition for check in self._list_checks(case)]
        ranking_count = sum(definition.compares for definition in definitions)
        if ranking_count > 1 or [definition.name for definition in definitions] == ["max-score"]:
            raise ValidationError(
                "a case takes one `max-score` or `select-best`, and `max-score` needs other checks to compare."
            )

    def _get_scoring_script(self, reference: str) -> Script:
        return self._context.scripts.get_script(self._context.load_code(reference, "get_assert"))

    def hash_checks(self, case: Case, case_checks: Sequence[CompiledCheck]) -> str:
        """Return a hash of everything between an output and its verdict, independent of the order of checks."""
        checks = (*(self.default_checks if case.default_checks else ()), *case_checks)
        fingerprints = sorted([check.fingerprint for check in checks if not check.check.informational])
        steps = case.steps
        if steps is None:
            return compute_hash(fingerprints, case.threshold)
        transform = steps.transform and self._context.compile_expression(steps.transform, "output", "context").version
        scoring = steps.scoring and self._context.scripts.fingerprints.hash_script(
            self._get_scoring_script(steps.scoring).code
        )
        return compute_hash(fingerprints, case.threshold, *filter(None, [transform, scoring]))

    def requires_cache_bypass(self, case: Case) -> bool:
        return self._measures_calls and any(compiled.measures_call for compiled in self._list_checks(case))

    def _list_checks(self, case: Case) -> list[CompiledCheck]:
        return [*(self.default_checks if case.default_checks else ()), *map(self.compile_check, case.checks)]

    async def __call__(self, trial: Trial) -> Result:
        steps = trial.request.case.steps
        output = trial.output
        if output and ((steps and steps.transform) or output.raw is not None):
            trial = await self._apply_transform(trial)
        result = Result(trial, await self._compute_verdict(trial))
        return await self.after_each(result) if self.after_each else result

    async def _apply_transform(self, trial: Trial) -> Trial:
        """Apply the case's transform to the raw output, so that rescoring uses the current transform."""
        assert trial.output
        if trial.error and trial.error.kind != "transform":
            return trial
        request = trial.request
        raw = trial.output.value if trial.output.raw is None else trial.output.raw
        output = replace(trial.output, value=raw, raw=None)
        source = request.case.steps and request.case.steps.transform
        if not source:
            return Trial(request, output)
        try:
            value = await self._context.compile_expression(source, "output", "context").transform(request, output)
        except ScriptError as error:
            return Trial(request, replace(output, raw=raw), Failure("transform", f"the transform failed: {error}"))
        return Trial(request, replace(output, value=value, raw=raw))

    async def _compute_verdict(self, trial: Trial) -> Verdict:
        case = trial.request.case
        try:
            checks = self._list_checks(case)
        except ValidationError as error:  # A hook added the check, so it was not validated earlier.
            return Verdict("scorer_error", None, str(error), (Score("hook", "", "error", reason=str(error)),))
        if trial.error or trial.output is None:
            reason = trial.error.message if trial.error else ""
            return Verdict("target_error", 0.0, reason, tuple(check.build_empty_score(case) for check in checks))
        if not checks:
            return Verdict("skipped", None, "no check applies to this case")
        scorer_input = ScorerInput(trial.output.text, trial.output, trial.request, self._context)
        if self._compares and any(check.definition.compares for check in checks):
            other_scores = iter(
                await run_checks([check for check in checks if not check.definition.compares], scorer_input)
            )
            scores = [
                check.build_empty_score(case) if check.definition.compares else next(other_scores) for check in checks
            ]
            if error_scores := [score for score in scores if score.status == "error" and not score.informational]:
                return replace(combine_scores(error_scores, None), scores=tuple(scores))
            return Verdict("not_run", None, "waiting for the outputs of the other variants", tuple(scores))
        verdict = combine_scores(await run_checks(checks, scorer_input), case.threshold)
        if not (case.steps and case.steps.scoring) or verdict.status == "scorer_error":
            return verdict
        if not any(score.status == "scored" and not score.informational for score in flatten_scores(verdict.scores)):
            return verdict
        return await self._apply_scoring_function(self._get_scoring_script(case.steps.scoring), verdict, case)

    async def _apply_scoring_function(self, script: Script, verdict: Verdict, case: Case) -> Verdict:
        named_scores = {name: score for name, (_, score, _) in compute_named_metrics(verdict).items()}
        components: list[dict[str, Any]] = [
            {"pass": score.passed, "score": score.value, "reason": score.reason, "assertion": check.check}
            for score, check in zip(verdict.scores, self._list_checks(case), strict=True)
        ]
        try:
            script_context = {"threshold": case.threshold, "componentResults": components}
            result = await script([named_scores, script_context], self._context.scorer_timeout)
            # The function is given the threshold, so a `pass` that it returns is final.
            grade = parse_grade(result, None if has_verdict(result) else case.threshold, is_script=True)
        except (ScriptError, ScorerError) as error:
            error_score = Score("assertScoringFunction", script.code.version, "error", reason=str(error), weight=0)
            return Verdict("scorer_error", None, f"{error_score.name}: {error}", (*verdict.scores, error_score))
        value = float(bool(grade.passed)) if grade.value is None else grade.value
        function_score = Score(
            name="assertScoringFunction",
            fingerprint=script.code.version,
            value=value,
            passed=grade.passed,
            reason=grade.reason,
            weight=0,
        )
        metrics = {name: number or 0.0 for name, number in (grade.parts or {}).items()} or None
        if verdict.status == "skipped" and grade.passed:  # With no weighted check, the function can only fail it.
            return replace(verdict, scores=(*verdict.scores, function_score), metrics=metrics)
        status: Any = "passed" if grade.passed else "failed"
        return Verdict(
            status,
            value,
            "" if grade.passed else grade.reason,
            scores=(*verdict.scores, function_score),
            metrics=metrics,
        )

    async def compare_variants(self, candidates: Sequence[Result]) -> Sequence[Result]:
        """Decide the `max-score` or `select-best` check, and return the results that were pending on it."""
        case = next(candidate.case for candidate in candidates if candidate.status == "not_run")
        ranking_check = next(check for check in self._list_checks(case) if check.definition.compares)
        if ranking_check.definition.setup:
            scorable = [
                (candidate, candidate.output)
                for candidate in candidates
                if candidate.output and not candidate.trial.error
            ]
            texts = tuple(output.text for _, output in scorable)
            first, output = scorable[0]
            scorer_input = ScorerInput(output.text, output, first.trial.request, self._context, candidates=texts)
            choice = await ranking_check.score(scorer_input)
            return apply_judge_choice([candidate for candidate, _ in scorable], choice)
        return rank_by_max_score(candidates, ranking_check.check, ranking_check.build_empty_score(case))
