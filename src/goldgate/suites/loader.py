"""Loads one suite, from its file or from Python, into a validated plan."""

import dataclasses
import functools
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.directories import format_path
from goldgate.core.errors import ValidationError
from goldgate.core.hashing import compute_hash
from goldgate.core.plan import SuitePlan
from goldgate.core.plugins import load_plugin
from goldgate.core.records import Check, SuiteInfo
from goldgate.core.values import format_count, to_text
from goldgate.formats import record_files
from goldgate.formats.source_location import SourceLocation
from goldgate.formats.text import read_text
from goldgate.results import derived_metrics
from goldgate.runtime.context import DEFAULT_CALL_TIMEOUT, DEFAULT_SCORER_TIMEOUT, RunContext, SuiteContext
from goldgate.runtime.scripts.worker import ScriptError
from goldgate.runtime.templates import fill_env
from goldgate.scorers.check_runner import CheckRunner
from goldgate.suites.cases.collector import CaseCollector, VariantSet
from goldgate.suites.cases.dataset import GoldenRows, read_dataset, read_goldens, read_python_cases
from goldgate.suites.cases.expansion import CaseExpander
from goldgate.suites.cases.selection import CaseSelector, build_case_selector, compile_filter
from goldgate.suites.cases.tests import LocatedTests, parse_script_tests, read_defaults, read_scenarios, read_tests
from goldgate.suites.document import build_stored_config, load_environment
from goldgate.suites.hooks import load_hooks, serialize_test_spec
from goldgate.suites.options import Options
from goldgate.suites.prompts import Prompt, read_prompts
from goldgate.suites.providers import build_inline_provider, read_providers
from goldgate.suites.python_objects import to_storable_case, to_storable_check
from goldgate.suites.rescore_source import RescoreSource
from goldgate.suites.schema import SuiteSpec, TestOptions, TestSpec, Versions, enumerate_items
from goldgate.suites.settings import (
    EnvSettings,
    apply_default_overrides,
    apply_suite_overrides,
    merge_options,
    read_env_settings,
)
from goldgate.suites.variants import MatrixSettings, VariantMatrix


class SuiteSource(Struct, frozen=True):
    """A parsed suite that is not yet loaded. `cases` and `checks` are those passed from Python."""

    name: str
    spec: SuiteSpec
    path: Path | None = None
    cases: Iterable[Any] = ()
    checks: Iterable[Check] = ()


@dataclass(frozen=True, kw_only=True)
class LoadedSuite:
    """A suite's plan, and its settings that apply to the whole run."""

    source: SuiteSource
    options: Options
    """The run's options merged with the suite's own."""
    env_settings: EnvSettings
    plan: SuitePlan | None = None
    """None if the filters select no case or no variant."""
    outputs: tuple[Path, ...] = ()
    unfiltered_case_count: int | None = None
    """None if the cases were not read, because no variant is selected."""

    def describe_empty_selection(self) -> str:
        """Return what the filters matched in a suite with no plan, such as `0 of 120 cases in goldgate.yaml`."""
        name = format_path(self.source.path) if self.source.path else f"`{self.source.name}`"
        if self.unfiltered_case_count is None:
            return f"no variant in {name}"
        return f"0 of {format_count(self.unfiltered_case_count, 'case')} in {name}"


class ScoringPlan(Struct, frozen=True):
    """A suite's default checks, and the `variables` that its prompts read from a case."""

    checks: CheckRunner
    expander: CaseExpander
    variables: set[str]
    context: SuiteContext


async def load_suite(
    source: SuiteSource,
    options: Options,
    run_context: RunContext,
    *,
    home: Path,
    previous: Sequence[LoadedSuite],
    case_ids: Container[str] | None = None,
    rescore_source: RescoreSource | None = None,
) -> LoadedSuite:
    """Validate `source` and build its plan. Raises `SuiteError`.

    Suite, variant and case indexes continue from the `previous` suites of the run. `case_ids` restricts the selection.
    `rescore_source` replaces the suite's prompts, providers and filters. `home` is the store that `traces` reads.
    """
    previous_plans = [suite.plan for suite in previous if suite.plan]
    return await _SuiteLoader(source, options, run_context).load(home, previous_plans, case_ids, rescore_source)


async def load_checks(source: SuiteSource, options: Options, run_context: RunContext) -> ScoringPlan:
    """Load only what is needed to score an output. No target is built and no case is read. Raises `SuiteError`."""
    return await _SuiteLoader(source, options, run_context).load_checks()


class _SuiteContent(NamedTuple):
    """The parts of a suite that a `beforeAll` hook can change."""

    prompts: list[Prompt]
    defaults: TestSpec
    tests: LocatedTests


class _SuiteLoader:
    """The steps of loading one suite. Its attributes are set once, and each step returns its result."""

    def __init__(self, source: SuiteSource, options: Options, run_context: RunContext) -> None:
        self._source = source
        self._root = SourceLocation(source.path)
        directory = source.path.parent if source.path else Path.cwd()
        with self._root:
            env = load_environment(source.spec, directory, map(Path, options.env_files), run_context)
        self._env_settings = read_env_settings(env)
        self._options = merge_options(options, source.spec, self._env_settings)
        self._spec = apply_suite_overrides(source.spec, self._options.overrides)
        scorer_timeout = source.spec.evaluate_options.scorer_timeout_ms / 1000
        self._context = SuiteContext(
            run=run_context,
            directory=directory,
            env=env,
            scripts=run_context.create_script_host(directory, env),
            concurrency=self._options.concurrency,
            call_timeout=self._options.timeout or DEFAULT_CALL_TIMEOUT,
            scorer_timeout=scorer_timeout or self._options.timeout or DEFAULT_SCORER_TIMEOUT,
            use_cache=self._options.cache,
            build_provider=build_inline_provider,
        )
        self._hooks = load_hooks(self._spec.extensions, self._root.join("extensions"), self._context)

    async def load(
        self,
        home: Path,
        previous_plans: Sequence[SuitePlan],
        case_ids: Container[str] | None,
        rescore_source: RescoreSource | None,
    ) -> LoadedSuite:
        spec = self._spec
        root = self._root
        suite = LoadedSuite(source=self._source, options=self._options, env_settings=self._env_settings)
        is_rescoring = rescore_source is not None
        prompts = [] if is_rescoring else read_prompts(spec.prompts, root.join("prompts"), self._context)
        defaults, defaults_location = read_defaults(spec.default_test, root.join("defaultTest"), self._context)
        defaults = apply_default_overrides(defaults, self._options.overrides, self._env_settings)
        used_variables = {name for prompt in prompts for name in prompt.used_variables}
        tests = await self._read_tests(used_variables)
        if self._hooks.has_hook("beforeAll"):
            content = _SuiteContent(prompts, defaults, tests)
            prompts, defaults, tests = await self._run_before_all(content, is_rescoring=is_rescoring)
        defaults = self._add_python_checks(defaults)

        variants = rescore_source or self._build_matrix(prompts, defaults, previous_plans)
        if not variants.variants:
            return suite
        context = self._derive_check_context(defaults, variants.tools)
        checks = self._compile_checks(defaults, defaults_location, context)
        # Test files are read lazily, so their column names are matched against this extended set.
        used_variables.update(variants.variables, *(check.uses for check in checks.default_checks))

        selector = self._build_selector(case_ids, rescore_source)
        collector = CaseCollector(checks, variants, selector, context, has_hook=self._hooks.has_hook("beforeEach"))
        has_prompt_function = any(prompt.script for prompt in prompts)
        expander = CaseExpander(defaults, context, variants.select_variants, has_prompt_function=has_prompt_function)
        self._collect_tests(tests, collector, expander)
        goldens = self._collect_rows(collector, expander, used_variables)
        if spec.traces:
            load_plugin("case_sources", "traces")(
                spec.traces,
                collector=collector,
                expander=expander,
                checks=checks,
                variants=variants,
                location=root.join("traces"),
                home=home,
                run_context=context.run,
            )
        self._finish_cases(collector)
        if not collector.selected_count:
            return dataclasses.replace(suite, unfiltered_case_count=collector.total_count)

        await context.scripts.load()
        repeats = rescore_source.info.repeats if rescore_source else self._options.repeat or 1
        info = self._build_info(collector, variants, checks, defaults=defaults, goldens=goldens, repeats=repeats)
        has_after_all = self._hooks.has_hook("afterAll")
        plan = SuitePlan(
            info=info,
            cases=collector.spool,
            first_case_index=sum(plan.info.cases for plan in previous_plans),
            variants=tuple(variants.variant_plans) if isinstance(variants, VariantMatrix) else (),
            rescored_variants=tuple(rescore_source.variants) if rescore_source else (),
            scorer=checks,
            concurrency=context.concurrency,
            turn_counts=collector.turn_counts,
            is_sequential=collector.ordering.is_sequential,
            after_all=functools.partial(self._hooks.run_after_all, info.config) if has_after_all else None,
        )
        return dataclasses.replace(
            suite, plan=plan, outputs=self._resolve_output_paths(), unfiltered_case_count=collector.total_count
        )

    async def load_checks(self) -> ScoringPlan:
        prompts = read_prompts(self._spec.prompts, self._root.join("prompts"), self._context)
        defaults, location = read_defaults(self._spec.default_test, self._root.join("defaultTest"), self._context)
        defaults = self._add_python_checks(defaults)
        context = self._derive_check_context(defaults, {})
        checks = self._compile_checks(defaults, location, context)
        await context.scripts.load()
        expander = CaseExpander(defaults, context, lambda providers, prompts: None, has_prompt_function=False)
        variables = {name for prompt in prompts if not prompt.is_default for name in prompt.used_variables}
        return ScoringPlan(checks, expander, variables, context)

    async def _read_tests(self, used_variables: set[str]) -> LocatedTests:
        tests = await read_tests(self._spec.tests, self._root.join("tests"), self._context, used_variables)
        location = self._root.join("scenarios")
        return chain(tests, await read_scenarios(self._spec.scenarios, location, self._context, used_variables))

    async def _run_before_all(self, content: _SuiteContent, *, is_rescoring: bool) -> _SuiteContent:
        """Call the `beforeAll` hooks, and return `content` with their changes. Rescoring ignores changed prompts."""
        context = self._context
        location = self._root.join("extensions")
        prompts, defaults, tests = content
        tests = list(tests)
        await context.scripts.load()
        original = build_stored_config(self._spec, context.run) | {
            "prompts": [{"raw": prompt.source, "label": prompt.label} for prompt in prompts],
            "defaultTest": serialize_test_spec(defaults),
            "tests": [serialize_test_spec(test) for _, test in tests],
        }
        with location:
            try:
                modified = (await self._hooks.run_hooks("beforeAll", {"suite": original}))["suite"]
            except ScriptError as error:
                raise ValidationError(f"{error}.") from None
            if not isinstance(modified, dict) or not isinstance(modified.get("tests"), list):
                raise ValidationError("beforeAll must return its context, with the `suite` and its `tests`.")
        if modified.get("prompts") != original["prompts"] and not is_rescoring:
            compiled_prompts = dict(zip(map(to_text, original["prompts"]), prompts, strict=True))
            prompts = [
                compiled_prompts.get(to_text(entry)) or read_prompts([entry], location, context)[0]
                for entry in modified.get("prompts") or [""]
            ]
        if modified.get("defaultTest") != original["defaultTest"]:
            defaults, _ = read_defaults(modified.get("defaultTest"), location, context)
        if modified["tests"] != original["tests"]:
            tests = parse_script_tests(modified["tests"], location, "beforeAll")
        return _SuiteContent(prompts, defaults, tests)

    def _add_python_checks(self, defaults: TestSpec) -> TestSpec:
        python_checks = [to_storable_check(check, self._context) for check in self._source.checks]
        return replace(defaults, checks=(*(defaults.checks or ()), *python_checks))

    def _resolve_versions(self, prompts: list[Prompt]) -> tuple[Versions, list[Prompt]]:
        """Return the version labels and `prompts`.

        The hash of `promptFiles` is appended to an explicit prompt version and to the source of each prompt function.
        """
        context = self._context
        declared = self._spec.versions
        with self._root.join("versions"):
            system_version, prompt_version, model_version = fill_env(
                [declared.system, declared.prompt, declared.model], context.env
            )
        if declared.prompt_files:
            with self._root.join("versions", "promptFiles"):
                paths = [
                    path for name in declared.prompt_files for path in record_files.find_files(name, context.directory)
                ]
            context.run.source_files.update(paths)
            files_hash = compute_hash(*map(read_text, paths))[:8]
            prompt_version = prompt_version and f"{to_text(prompt_version)}+{files_hash}"
            prompts = [
                dataclasses.replace(prompt, source=f"{prompt.source}\n{files_hash}") if prompt.script else prompt
                for prompt in prompts
            ]
        versions = Versions(
            system=self._options.system_version or system_version,
            prompt=self._options.prompt_version or prompt_version,
            model=self._options.model_version or model_version,
        )
        return versions, prompts

    def _build_matrix(
        self, prompts: list[Prompt], defaults: TestSpec, previous_plans: Sequence[SuitePlan]
    ) -> VariantMatrix:
        spec = self._spec
        selection = self._options.select
        overrides = self._options.overrides
        if spec.providers and spec.targets:
            raise self._root.join("targets").build_error(
                "`targets` is another name for `providers`.", hint="Keep one of them."
            )
        versions, prompts = self._resolve_versions(prompts)
        if prompt_filter := compile_filter(selection.prompts, "--filter-prompts"):
            prompts = [
                prompt
                for prompt in prompts
                if prompt_filter.search(prompt.label) or prompt_filter.search(prompt.id or "")
            ]
        provider_filter = compile_filter(selection.providers, "--filter-providers")
        providers = read_providers(
            spec.providers or spec.targets,
            self._root.join("targets" if spec.targets else "providers"),
            self._context,
            provider_filter=provider_filter,
            override_ids=overrides.providers,
            delay_ms=overrides.delay_ms or 0,
        )
        settings = MatrixSettings(
            suite_index=len(previous_plans),
            first_variant_index=sum(len(plan.variants) for plan in previous_plans),
            versions=versions,
            is_filtered=bool(prompt_filter or provider_filter or overrides.providers or overrides.prompts),
        )
        hooks = dataclasses.replace(self._hooks, default_checks=defaults.checks or ())
        return VariantMatrix(prompts, providers, settings=settings, hooks=hooks, context=self._context)

    def _derive_check_context(self, defaults: TestSpec, tools: Mapping[int, list[Any]]) -> SuiteContext:
        options = defaults.options or TestOptions()
        return self._context.with_check_settings(
            default_judge=options.provider, rubric_prompt=options.rubric_prompt, tools=tools
        )

    def _compile_checks(self, defaults: TestSpec, location: SourceLocation, context: SuiteContext) -> CheckRunner:
        checks = CheckRunner(context)
        checks.after_each = self._hooks.run_after_each if self._hooks.has_hook("afterEach") else None
        for index, check in enumerate(defaults.checks or ()):
            check_location = location.join("assert", index) if self._source.path else self._root.join("checks", index)
            with check_location:
                checks.default_checks.append(checks.compile_check(check))
            context.scripts.set_error_location(check_location.build_error)
        return checks

    def _build_selector(
        self, case_ids: Container[str] | None, rescore_source: RescoreSource | None
    ) -> CaseSelector | None:
        if rescore_source:
            return functools.partial(rescore_source.match_cases, secrets=self._context.run.secrets)
        return build_case_selector(self._options.select, case_ids)

    def _collect_tests(self, tests: LocatedTests, collector: CaseCollector, expander: CaseExpander) -> None:
        for location, test in tests:
            try:
                for case in expander.expand_test(test):
                    collector.add(location, case)
            except ValidationError as error:
                raise location.build_error(error) from None

    def _collect_rows(
        self, collector: CaseCollector, expander: CaseExpander, used_variables: set[str]
    ) -> GoldenRows | None:
        """Add the cases from `goldens`, `dataset` and Python to `collector`. Return the golden set, if any."""
        context = self._context
        rows = read_dataset(self._spec.dataset, self._root.join("dataset"), context, used_variables)
        goldens = None
        if self._spec.goldens:
            goldens = read_goldens(self._spec.goldens, self._root.join("goldens"), context, used_variables)
            rows = chain(goldens.rows, rows)
        for location, case, label_variables in rows:
            try:
                collector.add(location, expander.apply_defaults(case), label_variables)
            except ValidationError as error:
                raise location.build_error(error) from None
        for location, case, label_variables in read_python_cases(self._source.cases, used_variables):
            with location:
                collector.add(location, expander.apply_defaults(to_storable_case(case, context)), label_variables)
        return goldens

    def _finish_cases(self, collector: CaseCollector) -> None:
        root = self._root
        if not collector.total_count:
            raise root.build_error("the suite has no cases.", hint="Add `tests`, a `dataset` of rows, or `goldens`.")
        collector.finish()
        with root.join("gate"):
            collector.validate_gate_policy(self._spec.gate)
        if collector.selected_count and not collector.has_weighted_check:
            raise root.build_error(
                "no case has a check with weight, so nothing could fail.",
                hint="Add an `assert` to a test, or to `defaultTest` for all of them.",
            )
        if collector.unchecked_count:
            cases = format_count(collector.unchecked_count, "case")
            self._context.run.add_note(f"{root}: no check applies to {cases}, counted as skipped.")

    def _build_info(
        self,
        collector: CaseCollector,
        variants: VariantSet,
        checks: CheckRunner,
        *,
        defaults: TestSpec,
        goldens: GoldenRows | None,
        repeats: int,
    ) -> SuiteInfo:
        spec = self._spec
        for index, metric in enumerate(spec.derived_metrics):
            with self._root.join("derivedMetrics", index, "value"):
                derived_metrics.parse_formula(to_text(metric.value))
        config = build_stored_config(spec, self._context.run)
        fingerprint = compute_hash(
            collector.fingerprint,
            repeats,
            [check.fingerprint for check in checks.default_checks],
            [variant.fingerprint for variant in variants.variants],
            self._context.scripts.versions,
        )
        return SuiteInfo(
            name=self._source.name,
            path=str(self._source.path) if self._source.path else None,
            description=spec.description,
            repeats=repeats,
            cases=collector.selected_count,
            trials=collector.trials_per_repeat * repeats,
            golden_version=goldens.version if goldens else collector.golden_version,
            goldens=goldens.name if goldens else None,
            gate=spec.gate,
            checks=defaults.checks or (),
            config=config,
            fingerprint=fingerprint,
            variables=tuple(sorted(variants.variables)),
            answers=tuple(sorted(variants.output_variables)),
            derived={metric.name: to_text(metric.value) for metric in spec.derived_metrics},
            tools={str(index): tools for index, tools in variants.tools.items() if tools},
        )

    def _resolve_output_paths(self) -> tuple[Path, ...]:
        """Return the suite's report paths. As in promptfoo, they are relative to the working directory."""
        names = self._spec.command_line_options.output or self._spec.output_path
        with self._root.join("outputPath"):
            return tuple(
                Path(fill_env(name, self._context.env).removeprefix("file://")) for _, name in enumerate_items(names)
            )
