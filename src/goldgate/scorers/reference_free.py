"""Distinguishes reference-free checks from those that need an expected output or another variant."""

import re
from collections.abc import Iterator
from pathlib import Path

from goldgate.formats.text import read_text
from goldgate.runtime.functions import UserFunction
from goldgate.runtime.scripts.host import Script
from goldgate.scorers.agents.trajectory import ExpectedToolCalls
from goldgate.scorers.compiled_check import CompiledCheck
from goldgate.scorers.judges.prompts import CustomPromptSetup
from goldgate.scorers.judges.scales import Rubric, load_builtin_rubrics

_READS_EXPECTED = re.compile(r"""(?:\.|[\[(]\s*["'])expected\b|\{[\w\s,]*\bexpected\b[\w\s,]*\}\s*(?:=|\))""")
_READS_VARIABLE = re.compile(r"""\bvars(?:["']\])?(?:\.(\w+)\b(?!\()|\[["'](\w+)["']\])""")


def _iter_source_code(check: CompiledCheck) -> Iterator[str]:
    for script in (check.arguments.get("value"), check.value.script):
        if isinstance(script, Script):
            yield script.code.source or read_text(Path(script.code.file or ""))
    yield check.check.transform or ""


def _get_prompt_variables(check: CompiledCheck) -> frozenset[str]:
    """Return the case variables that a custom judge prompt prints unguarded."""
    if isinstance(check.setup, CustomPromptSetup) and check.setup.custom_prompt:
        return check.setup.custom_prompt.requires
    return frozenset()


def find_reference_requirement(check: CompiledCheck) -> str | None:
    """Return why `check` cannot score a single output without an expected output, or None if it can."""
    definition = check.definition
    value = check.arguments.get("value")
    parameter = definition.parameters.get("value")
    if definition.compares:
        return "compares several variants"
    if check.value.is_code and check.value.uses:
        return "prints variables into its code, which would let a trace run"
    if parameter and parameter.annotation == ExpectedToolCalls and check.check.value is None:
        return "needs the expected tool calls"
    rubric = (
        load_builtin_rubrics()["correctness"] if definition.name == "judge" and check.check.value is None else value
    )
    if (
        (check.value.varies and check.check.value is None)
        or "expected" in check.uses
        or (isinstance(rubric, Rubric) and "expected" in rubric.needs)
        or (isinstance(value, UserFunction) and "expected" in value.parameter_names[1:])
        or any(map(_READS_EXPECTED.search, _iter_source_code(check)))
    ):
        return "needs an expected output"
    return next(filter(None, map(find_reference_requirement, check.members)), None)


def get_required_variables(check: CompiledCheck) -> set[str]:
    """Return the case variables that `check` needs. Those that its code reads are found in the source text."""
    code_variables = {
        dotted or indexed for code in _iter_source_code(check) for dotted, indexed in _READS_VARIABLE.findall(code)
    }
    return code_variables.union(
        check.value.requires, _get_prompt_variables(check), *map(get_required_variables, check.members)
    )
