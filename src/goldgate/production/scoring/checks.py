"""A suite's reference-free checks, compiled to score one trace at a time."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from goldgate.core.errors import RunStoppedError, ValidationError
from goldgate.core.hashing import compute_hash
from goldgate.core.records import Case, Score, Trial
from goldgate.core.values import to_text, truncate_text
from goldgate.production.scoring.cases import TrialBuilder, build_no_usable_checks_error, has_output, partition_checks
from goldgate.production.trace import Trace
from goldgate.production.trace_inputs import InputTemplate
from goldgate.runtime.templates import is_template
from goldgate.scorers.compiled_check import CompiledCheck
from goldgate.scorers.reference_free import get_required_variables
from goldgate.scorers.registry import ScorerInput
from goldgate.suites.loader import ScoringPlan


def _name_checks(checks: Sequence[CompiledCheck]) -> dict[str, CompiledCheck]:
    """Return `checks` by metric name, or else by type. Duplicate names gain the check's value, and then a number."""
    names = [
        check.check.metric if check.check.metric and not is_template(check.check.metric) else check.name
        for check in checks
    ]
    name_counts = Counter(names)
    checks_by_name: dict[str, CompiledCheck] = {}
    for name, check in zip(names, checks, strict=True):
        if name_counts[name] > 1 and check.check.value is not None:
            name = f"{name} {truncate_text(' '.join(to_text(check.check.value).split()), 30)}"
        checks_by_name[f"{name} #{len(checks_by_name) + 1}" if name in checks_by_name else name] = check
    return checks_by_name


class OnlineChecks:
    """The checks of a suite that can score a trace. Raises `ValidationError` if there are none."""

    def __init__(self, suite: ScoringPlan, templates: Sequence[InputTemplate]) -> None:
        usable_checks, self.exclusions = partition_checks(suite.checks.default_checks)
        if not usable_checks:
            raise build_no_usable_checks_error(self.exclusions)
        self._suite = suite
        self._checks = _name_checks(usable_checks)
        self._trial_builder = TrialBuilder(templates, suite.variables, usable_checks, suite.expander)
        self._required_variables = {name: get_required_variables(check) for name, check in self._checks.items()}
        self.stop_errors: dict[str, RunStoppedError] = {}
        """The checks that cannot continue, such as paid checks after the cost limit is reached."""
        suite.checks.after_each = None  # hooks belong to runs
        default_case = replace(suite.expander.apply_defaults(Case()), default_checks=False)
        defaults_hash = suite.checks.hash_checks(default_case, [])
        self.versions = {
            name: compute_hash(
                check.fingerprint,
                defaults_hash,
                {key: default_case.vars.get(key) for key in self._required_variables[name]},
            )
            for name, check in self._checks.items()
        }

    async def score(self, trace: Trace, existing_scores: Sequence[Score]) -> list[Score]:
        """Return the scores that `trace` lacks. A stopped check gives none, so it is applied again later."""
        scores_by_name = {score.name: score for score in existing_scores}
        trial = await self._build_trial(trace)
        new_scores = []
        has_failed = False
        for name, check in self._checks.items():
            score = scores_by_name.get(name)
            if score is None and name not in self.stop_errors:
                try:
                    score = self._find_precondition_score(name, trace, trial, has_failed=has_failed)
                    score = score or await self._apply_check(check, trial)
                except RunStoppedError as error:
                    self.stop_errors[name] = error
                    continue
                reason = self._suite.context.run.secrets.scrub(score.reason)
                # The judge's calls hold the trace's content, which must not outlive its retention.
                new_scores.append(
                    replace(score, name=name, fingerprint=self.versions[name], reason=reason, judged=(), members=())
                )
            has_failed |= bool(score and score.weight and score.passed is False)
        return new_scores

    async def _build_trial(self, trace: Trace) -> Trial:
        trial = self._trial_builder.build_trial(trace)
        case = trial.request.case
        if not (case.steps and case.steps.transform):
            return trial
        unchecked = replace(trial.request, case=replace(case, default_checks=False))
        return (await self._suite.checks(replace(trial, request=unchecked))).trial

    def _find_precondition_score(self, name: str, trace: Trace, trial: Trial, *, has_failed: bool) -> Score | None:
        """Return a skipped or error score if the check `name` cannot be applied to `trace`, else None."""
        check = self._checks[name]
        case = trial.request.case
        if not has_output(trace):
            return Score(name, "", "skipped", reason="the output was not captured")
        if trial.error:
            return Score(name, "", "error", reason=trial.error.message)
        if missing_variables := self._required_variables[name] - case.vars.keys():
            return Score(
                name, "", "skipped", reason=f"the trace has no `{min(missing_variables)}` in its input or metadata"
            )
        if has_failed and check.check.only_if_passing:
            return Score(name, "", "skipped", reason=check.build_skipped_score(case).reason)
        try:
            check.validate(case)
        except ValidationError as error:
            return Score(name, "", "error", reason=str(error))
        return None

    async def _apply_check(self, check: CompiledCheck, trial: Trial) -> Score:
        assert trial.output
        score = await check.score(ScorerInput(trial.output.text, trial.output, trial.request, self._suite.context))
        return replace(score, status="skipped") if score.missing_input and not check.check.transform else score
