"""Builds a suite's variants: the product of its prompts and providers."""

import dataclasses
from collections import Counter
from collections.abc import Awaitable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from goldgate.core.errors import ValidationError, format_suggestion
from goldgate.core.hashing import compute_hash
from goldgate.core.plan import Target, VariantPlan
from goldgate.core.records import Output, Request, Variant
from goldgate.core.values import to_text
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.scripts.context import HISTORY
from goldgate.suites.cases.collector import VariableRequirement
from goldgate.suites.cases.expansion import USER_VARIABLE
from goldgate.suites.hooks import Hooks
from goldgate.suites.prompts import DEFAULT_INPUT_VARIABLES, Prompt
from goldgate.suites.providers import Provider
from goldgate.suites.request_builder import RequestBuilder
from goldgate.suites.schema import Versions


class MatrixSettings(Struct, frozen=True, kw_only=True):
    """The indexes and version labels that a suite's variants get in the run."""

    suite_index: int
    first_variant_index: int
    versions: Versions
    is_filtered: bool
    """Whether a filter or an override excluded prompts or providers, which tests may still name."""


class VariantMatrix:
    """A `VariantSet` with one variant for each provider and each prompt that it accepts."""

    calls_targets = True

    def __init__(
        self,
        prompts: Sequence[Prompt],
        providers: Sequence[Provider],
        *,
        settings: MatrixSettings,
        hooks: Hooks,
        context: SuiteContext,
    ) -> None:
        self._settings = settings
        self._hooks = hooks
        self._context = context
        self._pairs: list[tuple[Prompt, Provider]] = []
        self.variant_plans: list[VariantPlan] = []
        self.requirements: list[VariableRequirement] = []
        self.tools: dict[int, list[Any]] = {}
        prompt_labels = _make_labels_unique([prompt.label for prompt in prompts])
        provider_labels = _make_labels_unique([provider.label for provider in providers])
        for provider, provider_label in zip(providers, provider_labels, strict=True):
            with provider.location:
                _reject_unmatched_patterns("prompts", provider.prompts, prompts)
            for prompt, prompt_label in zip(prompts, prompt_labels, strict=True):
                if not _is_selected(prompt, provider.prompts):
                    continue
                label_parts = [provider_label] if len(providers) > 1 else []
                if len(prompts) > 1:
                    label_parts.append(prompt_label)
                self._add_variant(
                    prompt,
                    provider,
                    label=" · ".join(label_parts) or provider_label,
                    prompt_label=prompt_label,
                    provider_label=provider_label,
                )

    @property
    def variants(self) -> list[Variant]:
        return [variant_plan.variant for variant_plan in self.variant_plans]

    @property
    def variables(self) -> set[str]:
        return {
            name for prompt, provider in self._pairs for name in prompt.used_variables | provider.target.used_variables
        }

    @property
    def output_variables(self) -> frozenset[str]:
        return frozenset().union(*(variant_plan.target.output_variables for variant_plan in self.variant_plans))

    def select_variants(self, providers: list[str] | None, prompts: list[str] | None) -> tuple[int, ...] | None:
        """Return the indexes of the variants that match a test's `providers` and `prompts`, or None for all."""
        if providers is None and prompts is None:
            return None
        if not self._settings.is_filtered:
            _reject_unmatched_patterns("providers", providers, [provider for _, provider in self._pairs])
            _reject_unmatched_patterns("prompts", prompts, [prompt for prompt, _ in self._pairs])
        return tuple(
            variant_plan.variant.index
            for variant_plan, (prompt, provider) in zip(self.variant_plans, self._pairs, strict=True)
            if _is_selected(provider, providers) and _is_selected(prompt, prompts)
        )

    def _add_variant(
        self, prompt: Prompt, provider: Provider, *, label: str, prompt_label: str, provider_label: str
    ) -> None:
        target = provider.target
        versions = self._settings.versions
        fingerprint = compute_hash(target.identity, prompt.source, prompt.config)
        variant = Variant(
            index=self._settings.first_variant_index + len(self.variant_plans),
            suite=self._settings.suite_index,
            label=label,
            prompt=prompt.source,
            prompt_label=prompt_label,
            target=provider.id,
            target_label=provider_label,
            system_version=to_text(versions.system or fingerprint[:8]),
            prompt_version=to_text(versions.prompt or compute_hash(prompt.source)[:8]),
            model_version=to_text(versions.model) if versions.model else target.model,
            fingerprint=fingerprint,
            call=target.stored_call,
        )
        self.variant_plans.append(
            VariantPlan(
                variant=variant,
                build_request=RequestBuilder(prompt, self._hooks, self._context),
                target=_wrap_with_test_provider(target, self._context),
                reads_history=HISTORY in prompt.used_variables,
            )
        )
        self.tools[variant.index] = target.tools or []
        self._pairs.append((prompt, provider))
        self.requirements += _list_requirements(prompt, provider, variant.index)


def _list_requirements(prompt: Prompt, provider: Provider, variant_index: int) -> list[VariableRequirement]:
    requirements = [
        VariableRequirement((name,), variant_index, prompt.location, "the prompt prints")
        for name in sorted(prompt.required_variables - {HISTORY})
    ]
    requirements += [
        VariableRequirement((name,), variant_index, provider.location, "the provider reads")
        for name in sorted(provider.target.required_variables)
    ]
    if prompt.is_default and provider.target.needs_prompt:
        names = (*DEFAULT_INPUT_VARIABLES, USER_VARIABLE)
        usage = "with no `prompts`, the prompt is the variable"
        requirements.append(VariableRequirement(names, variant_index, prompt.location, usage))
    return requirements


def _wrap_with_test_provider(target: Target, context: SuiteContext) -> Target:
    """Return a target that calls a test's own `provider` if it has one, and otherwise `target`."""

    def call_target(request: Request) -> Awaitable[Output]:
        steps = request.case.steps
        if not (steps and steps.provider):
            return target.call(request)
        _, test_target = context.get_provider(steps.provider)
        return test_target.call(request)

    return dataclasses.replace(target, call=call_target)


def _make_labels_unique(labels: Sequence[str]) -> list[str]:
    """Append `#1`, `#2` and so on to each label that occurs more than once."""
    total_counts = Counter(labels)
    running_counts = Counter[str]()
    unique_labels = []
    for label in labels:
        running_counts[label] += 1
        unique_labels.append(f"{label} #{running_counts[label]}" if total_counts[label] > 1 else label)
    return unique_labels


def _matches_pattern(item: Prompt | Provider, pattern: str) -> bool:
    """Return whether `pattern` is the label or id of `item`, a glob for one, or its prefix before a colon."""
    return any(
        name and (name == pattern or name.startswith(f"{pattern}:") or fnmatchcase(name, pattern))
        for name in (item.label, item.id)
    )


def _is_selected(item: Prompt | Provider, patterns: list[str] | None) -> bool:
    return patterns is None or any(_matches_pattern(item, pattern) for pattern in patterns)


def _reject_unmatched_patterns(key: str, patterns: list[str] | None, items: Sequence[Prompt | Provider]) -> None:
    for pattern in patterns or ():
        if not any(_matches_pattern(item, pattern) for item in items):
            hint = format_suggestion(pattern, {item.label for item in items})
            raise ValidationError(f"`{pattern}` matches none of the suite's {key}.", key, hint=hint)
