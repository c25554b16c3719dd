"""The stored suite that a rescore reads. It supplies the variants, so that no prompt or provider is built."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from goldgate.core.records import Case, SuiteInfo, Variant
from goldgate.core.secrets import MASK, Secrets
from goldgate.core.values import encode
from goldgate.suites.cases.collector import VariableRequirement


class _StoredCase(NamedTuple):
    case_index: int
    input_hash: str
    variant_indexes: tuple[int, ...] | None


class RescoreSource:
    """A `VariantSet` of stored variants, which also matches the suite's current cases to the stored ones."""

    calls_targets = False
    requirements: Sequence[VariableRequirement] = ()

    def __init__(self, info: SuiteInfo, variants: Sequence[Variant], cases: Iterable[tuple[int, Case]]) -> None:
        self.info = info
        self.variants = variants
        self.variables = set(info.variables)
        self.output_variables = frozenset(info.answers)
        self.tools = {int(variant_index): tools for variant_index, tools in info.tools.items()}
        self.case_indexes: list[int] = []
        """For each matched case, its index in the stored run."""
        self.new_case_count = 0
        """The number of current cases that have no output in the stored run."""
        self._unmatched: dict[str, _StoredCase] = {}
        self._masked_variables: dict[str, dict[str, Any]] = {}
        for case_index, case in cases:
            self._unmatched[case.id] = _StoredCase(case_index, case.input_hash, case.variants)
            if masked := {name: value for name, value in case.vars.items() if MASK.encode() in encode(value)}:
                self._masked_variables[case.id] = masked

    @property
    def removed_case_count(self) -> int:
        """The number of stored cases that the suite no longer has with the same input."""
        return len(self._unmatched)

    def select_variants(self, providers: list[str] | None, prompts: list[str] | None) -> None:
        """Apply no restriction: `match_cases` copies each case's variants from the stored run."""

    def match_cases(self, cases: Iterable[Case], secrets: Secrets) -> Iterator[Case]:
        """Yield each of `cases`, with its current checks and expected output, whose id and input are stored."""
        for case in cases:
            stored_case = self._unmatched.get(case.id)
            if stored_case is None or stored_case.input_hash != case.input_hash:
                self.new_case_count += 1
                continue
            del self._unmatched[case.id]
            # No provider is built, so only the stored case shows which variables were sent in a credential header.
            secrets.add_masked_values(self._masked_variables.pop(case.id, None), case.vars)
            self.case_indexes.append(stored_case.case_index)
            yield replace(case, variants=stored_case.variant_indexes)
