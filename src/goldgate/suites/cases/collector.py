"""Collects a suite's cases one at a time: assigns ids and hashes, validates them, and spools the selected ones."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from hashlib import sha256
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.errors import ValidationError, format_suggestion
from goldgate.core.gate_policy import GatePolicy
from goldgate.core.group_names import DIFFICULTIES, GroupNames
from goldgate.core.hashing import compute_hash
from goldgate.core.records import Case, CaseSteps, Variant
from goldgate.core.values import encode, format_count
from goldgate.formats.source_location import SourceLocation
from goldgate.providers.models.settings import read_settings
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.check_runner import CheckRunner
from goldgate.scorers.compiled_check import CompiledCheck
from goldgate.suites.cases.ordering import CaseOrdering
from goldgate.suites.cases.selection import CaseSelector
from goldgate.suites.cases.spool import CaseSpool
from goldgate.suites.cases.variables import get_variable_script

MAX_CASES = 10_000_000


class VariableRequirement(Struct, frozen=True):
    """The prompt or target of one variant requires one of `names` among a case's variables."""

    names: tuple[str, ...]
    variant_index: int
    location: SourceLocation
    usage: str
    """The start of the message for a missing variable, such as "the prompt prints"."""


class VariantSet(Protocol):
    """A suite's variants, and what they read from its cases."""

    @property
    def calls_targets(self) -> bool:
        """False when stored outputs are rescored."""

    @property
    def variants(self) -> Sequence[Variant]: ...

    @property
    def requirements(self) -> Sequence[VariableRequirement]: ...

    @property
    def variables(self) -> set[str]:
        """The case variables that the prompts and targets read."""

    @property
    def output_variables(self) -> frozenset[str]:
        """The case variables that hold recorded outputs."""

    @property
    def tools(self) -> Mapping[int, list[Any]]:
        """The tools in each variant's config, by variant index."""


class _AllNames:
    def __contains__(self, name: object) -> bool:
        return True


class CaseCollector:
    """Call `add` for each case, then `finish`. `spool` then holds the selected cases."""

    def __init__(
        self,
        checks: CheckRunner,
        variants: VariantSet,
        selector: CaseSelector | None,
        context: SuiteContext,
        *,
        has_hook: bool,
    ) -> None:
        """`has_hook` means that a `beforeEach` hook may add variables and checks to any case."""
        self._checks = checks
        self._selector = selector
        self._context = context
        self._has_hook = has_hook
        self._calls_targets = variants.calls_targets
        self._variant_count = len(variants.variants)
        self._used_variables = variants.variables
        self._output_variables = variants.output_variables
        self._requirements = variants.requirements
        self._required_names = {requirement.names[0] for requirement in self._requirements}
        self._has_weighted_default = any(check.weight for check in checks.default_checks)
        self._categories = GroupNames()
        self._difficulties = GroupNames(DIFFICULTIES)
        self._id_hashes: set[int] = set()
        self._duplicate_input_counts: Counter[str] = Counter()
        self._missing_counts: Counter[VariableRequirement] = Counter()
        self._exempt_counts: Counter[VariableRequirement] = Counter()
        self._first_missing: dict[VariableRequirement, tuple[SourceLocation, list[str]]] = {}
        self._content_hash = sha256()
        self._case_hash_sum = 0
        self._unfiltered_spool = CaseSpool()
        self.ordering = CaseOrdering(self._used_variables)
        self.spool = CaseSpool()
        self.turn_counts: Counter[str] = Counter()
        self.total_count = 0
        self.selected_count = 0
        self.unchecked_count = 0
        self.trials_per_repeat = 0
        self.has_weighted_check = False

    @property
    def golden_version(self) -> str:
        """A hash of all cases, selected or not, that is independent of their order."""
        return compute_hash(str(self._case_hash_sum))[:8]

    @property
    def fingerprint(self) -> str:
        """A hash of the selected cases with their checks, in order."""
        return self._content_hash.hexdigest()[:16]

    def add(
        self, location: SourceLocation, case: Case, label_variables: frozenset[str] = frozenset(), raw_input: Any = None
    ) -> None:
        """Validate and add `case`. Raises `ValidationError`.

        `label_variables` only repeat the case's id, category or expected output. `raw_input` is hashed instead of the
        variables, for an input that each suite maps to variables of its own.
        """
        self.total_count += 1
        if self.total_count > MAX_CASES:
            raise ValidationError(f"the suite has more than the limit of {MAX_CASES:,} cases.", hint="Split it.")
        case = self._register_secrets(case)
        output_names = self.ordering.stored_output_names
        case = self.ordering.assign_conversation(case)
        unhashed_names = self._output_variables
        if label_variables:
            unhashed_names |= label_variables - self._used_variables
        case = self._assign_identity(case, unhashed_names, raw_input)
        deferred_names: Container[str] = output_names
        if case.steps or self._has_hook:
            deferred_names, output_names = self._validate_steps(case, output_names)
        case_checks = self._checks.validate(case, deferred_names, output_names)
        self._context.scripts.set_error_location(location.build_error)
        if case.variants is not None or case.recorded is not None or not self._required_names <= case.vars.keys():
            self._count_missing_variables(location, case, deferred_names)
        self._case_hash_sum += int(case.hash, 16)
        if self._selector:
            self._unfiltered_spool.add(encode(case))
        else:
            self._add_selected_case(case, case_checks)

    def finish(self) -> None:
        """Report missing variables, and apply the selector. Raises `SuiteError`."""
        self._report_missing_variables()
        if self._selector:
            for case in self._selector(self._unfiltered_spool):
                self._add_selected_case(case, [self._checks.compile_check(check) for check in case.checks])

    def validate_gate_policy(self, policy: GatePolicy) -> None:
        """Raise `ValidationError` for a rule that would never apply, because its case or category does not exist."""
        for index, case_id in enumerate(map(str, policy.must_pass)):
            if hash(case_id) not in self._id_hashes:
                raise ValidationError(f"`mustPass` names `{case_id}`, and no case has that id.", "mustPass", index)
        for category in policy.categories:
            if category not in self._categories.names:
                hint = format_suggestion(category, self._categories.names)
                raise ValidationError(f"no case has the category `{category}`.", "categories", category, hint=hint)

    def _register_secrets(self, case: Case) -> Case:
        """Return `case` with the id under which it is stored. Checks and targets still get its real values."""
        secrets = self._context.run.secrets
        if case.steps:
            secrets.mask(case.steps.config)
            if case.steps.provider and self._calls_targets:
                # Building the provider registers the variables in its credential headers.
                self._context.get_provider(case.steps.provider)
        secrets.add_case(case)
        if case.id:
            scrubbed_id = secrets.scrub_identifier(case.id)
            if scrubbed_id != case.id:
                return replace(case, id=scrubbed_id)
        return case

    def _validate_steps(self, case: Case, stored_output_names: frozenset[str]) -> tuple[Container[str], frozenset[str]]:
        """Return the variables that are unknown until the trial, and those among them that hold earlier outputs."""
        steps = case.steps or CaseSteps()
        script_names = {name for name, kind in steps.pending.items() if kind == "script"}
        for name in script_names:
            get_variable_script(case.vars[name], self._context)
        output_names = stored_output_names
        if stored_output_names:
            output_names = output_names.union(steps.pending.keys() - script_names)
        if steps.config:
            read_settings(steps.config)
        if steps.transform_vars:
            self._context.compile_expression(steps.transform_vars, "vars", "context")
        if self._has_hook or steps.transform_vars:
            return _AllNames(), output_names
        deferred_names = output_names.union(steps.pending) if script_names else output_names
        return deferred_names, output_names

    def _add_selected_case(self, case: Case, case_checks: list[CompiledCheck]) -> None:
        if case.variants == ():
            return
        self.selected_count += 1
        self.trials_per_repeat += self._variant_count if case.variants is None else len(case.variants)
        self.has_weighted_check = (
            self.has_weighted_check
            or self._has_hook
            or (self._has_weighted_default and case.default_checks)
            or any(check.weight for check in case_checks)
        )
        if not (case_checks or self._has_hook or (case.default_checks and self._checks.default_checks)):
            self.unchecked_count += 1
        if case.conversation is not None:
            self.turn_counts[case.conversation] += 1
        encoded_case = encode(replace(case, checks_hash=self._checks.hash_checks(case, case_checks)))
        self.spool.add(encoded_case)
        self._content_hash.update(encoded_case)

    def _assign_identity(self, case: Case, unhashed_names: frozenset[str], raw_input: Any) -> Case:
        """Return `case` with its unique id, its hashes, and the canonical spelling of its category and difficulty."""
        if raw_input is None:
            inputs = case.vars
            if unhashed_names:
                inputs = {name: value for name, value in inputs.items() if name not in unhashed_names}
            affixes = (case.prefix, case.suffix) if case.prefix or case.suffix else ()
            input_hash = compute_hash(inputs, *affixes)
        else:
            input_hash = compute_hash(raw_input)
        if case.conversation:  # earlier turns are part of a turn's input
            input_hash = self.ordering.chain_hash(case.conversation, input_hash)
        case_id = case.id.strip() or input_hash[:12]
        if hash(case_id) in self._id_hashes:
            if case.id:
                raise ValidationError(f"the id `{case_id}` is used twice.", hint="Give each case a unique id.")
            self._duplicate_input_counts[case_id] += 1
            case_id = f"{case_id}~{self._duplicate_input_counts[case_id] + 1}"
        self._id_hashes.add(hash(case_id))
        expected = case.expected, case.expected_tool_calls
        return replace(
            case,
            id=case_id,
            input_hash=input_hash,
            hash=input_hash if expected == (None, None) else compute_hash(input_hash, *expected),
            category=self._categories(case.category),
            difficulty=self._difficulties(case.difficulty),
        )

    def _count_missing_variables(self, location: SourceLocation, case: Case, deferred_names: Container[str]) -> None:
        for requirement in self._requirements:
            is_other_variant = case.variants is not None and requirement.variant_index not in case.variants
            if case.recorded is not None or is_other_variant:
                self._exempt_counts[requirement] += 1
            elif not any(name in case.vars or name in deferred_names for name in requirement.names):
                self._missing_counts[requirement] += 1
                self._first_missing.setdefault(requirement, (location, list(case.vars)))

    def _report_missing_variables(self) -> None:
        """Raise `SuiteError` for a required variable that no case defines. Add a note if only some cases lack it."""
        for requirement, missing_count in self._missing_counts.items():
            first_location, defined_names = self._first_missing[requirement]
            names = " or ".join(f"`{name}`" for name in requirement.names[:2])
            if missing_count == self.total_count - self._exempt_counts[requirement]:
                hint = (
                    format_suggestion(requirement.names[0], defined_names) if defined_names else "Add it under `vars`."
                )
                raise requirement.location.build_error(
                    f"{requirement.usage} {names}, which no case defines (see {first_location}).", hint=hint
                )
            self._context.run.add_note(
                f"{requirement.location}: {requirement.usage} {names}, which is missing from "
                f"{format_count(missing_count, 'case')} of {self.total_count:,}, first at {first_location}."
            )
