"""Builds one similarity index over the inputs of the sampled traces and of the goldens."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from goldgate.core.errors import GoldgateError, RunStoppedError, TargetError, ValidationError
from goldgate.core.plan import DEFAULT_TTL_SECONDS
from goldgate.core.values import format_count, to_text
from goldgate.goldens import operations
from goldgate.production.review.similarity import (
    UNRELATED_TEXTS,
    EmbeddingIndex,
    Matrix,
    SimilarityIndex,
    TfidfIndex,
    find_nearest_neighbors,
)
from goldgate.production.settings import ProductionSettings
from goldgate.production.storage.daily_cost import DailyBudget
from goldgate.production.storage.queries import TraceFilter
from goldgate.production.storage.sample import SampledTrace, load_contents, query_sample
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace_inputs import extract_user_input, format_user_input, parse_input_templates
from goldgate.results.store.runs import open_store
from goldgate.results.store.writer import OutputCache, TrialWriter
from goldgate.runtime.context import RunContext, SuiteContext
from goldgate.runtime.event_loop import run_sync
from goldgate.runtime.templates import fill_env
from goldgate.suites.document import load_environment
from goldgate.suites.providers import parse_provider_spec
from goldgate.suites.schema import SuiteSpec

MAX_TFIDF_TRACES = 100_000
MAX_EMBEDDED_TRACES = 10_000
MAX_TOTAL_CHARACTERS = 30_000_000
_EMBEDDING_BATCH_SIZE = 384


@dataclass(frozen=True)
class InputIndex:
    """The indexed inputs. In `index`, the traces come first, newest first, and then the goldens."""

    traces: list[SampledTrace]
    errors: dict[int, str]
    """By key."""
    index: SimilarityIndex
    similarity: Matrix
    """Of each trace to its nearest golden."""
    threshold: float
    measure: str
    goldens: list[str]
    notes: list[str]


def build_input_index(
    store: TraceStore, trace_filter: TraceFilter, goldens: str | None, settings: ProductionSettings
) -> InputIndex:
    """Index the sample against the set `goldens`, by default the set in `settings` or else every set of the project."""
    set_names, golden_texts = _load_golden_texts(_select_golden_sets(goldens, settings.review.goldens))
    model = settings.review.embeddings
    templates = parse_input_templates(settings.input_template)
    sample, total_count = query_sample(store, trace_filter, MAX_EMBEDDED_TRACES if model else MAX_TFIDF_TRACES)
    traces: list[SampledTrace] = []
    blank_traces: list[SampledTrace] = []
    errors: dict[int, str] = {}

    def iter_trace_texts() -> Iterator[str]:
        character_count = 0
        for trace, content in load_contents(store, sample):
            user_input = extract_user_input(content.input, templates)
            text = format_user_input(user_input) if user_input else ""
            if not text.strip():
                blank_traces.append(trace)
                continue
            character_count += len(text)
            if character_count > MAX_TOTAL_CHARACTERS:
                return
            traces.append(trace)
            if content.error:
                errors[trace.key] = content.error[:200]
            yield text

    texts = chain(iter_trace_texts(), golden_texts)
    if model:
        measure, index = run_sync(_build_embedding_index(list(texts), model, store, settings))
    else:
        measure = "words"
        index = TfidfIndex(texts)
    similarity, _ = find_nearest_neighbors(index, np.arange(len(traces)), len(traces) + np.arange(len(golden_texts)))
    read_count = len(traces) + len(blank_traces)
    notes = []
    if total_count > read_count:
        notes.append(f"Only the newest {read_count:,} of {total_count:,} sampled traces were read.")
    if blank_traces:
        notes.append(f"Left out {format_count(len(blank_traces), 'trace')} whose input was not captured.")
    return InputIndex(
        traces=traces,
        errors=errors,
        index=index,
        similarity=similarity.round(4),
        threshold=index.coverage_threshold if settings.review.covered is None else settings.review.covered,
        measure=measure,
        goldens=set_names,
        notes=notes,
    )


def _select_golden_sets(requested_name: str | None, configured_name: str | None) -> list[str]:
    if requested_name:
        return [requested_name]
    if configured_name:  # it may not exist before the first promotion
        return [configured_name] if operations.locate_set(configured_name.partition("@")[0]).latest else []
    return [golden_set.cli_name for golden_set in operations.list_sets() if golden_set.latest]


def _load_golden_texts(references: Sequence[str]) -> tuple[list[str], list[str]]:
    versions = [(reference, operations.read(reference)) for reference in references]
    names = [f"{operations.open_set(reference).name}@{goldens[0].version}" for reference, goldens in versions]
    return names, [
        format_user_input(extract_user_input(golden.input)) or "-"
        for _, goldens in versions
        for golden in goldens
        if golden.is_active
    ]


async def _build_embedding_index(
    texts: Sequence[str], model: Any, store: TraceStore, settings: ProductionSettings
) -> tuple[str, SimilarityIndex]:
    """Return the model's name and the index. Vectors use the run cache, and new ones count towards the daily limit."""
    from goldgate.providers.models.embeddings import Embedder

    budget = DailyBudget(store, settings.online.max_cost_per_day)
    run_context = RunContext(budget)
    try:
        env = load_environment(SuiteSpec(), Path.cwd(), (), run_context)
        spec = parse_provider_spec(fill_env(model, env))
        context = SuiteContext(run_context, Path.cwd(), env, run_context.create_script_host(Path.cwd(), env))
        embedder = Embedder(to_text(spec.id), spec.config or {}, context)
        runs = open_store(store.home)
        with (
            runs.open(),
            closing(TrialWriter(runs.path, 0, run_context.secrets)) as writer,
            run_context.cache.attach(OutputCache(runs.path, writer, DEFAULT_TTL_SECONDS)),
        ):
            vectors = await _embed_texts(embedder, [*UNRELATED_TEXTS, *texts])
    except (ValidationError, TargetError, RunStoppedError) as error:
        reason = run_context.secrets.scrub(budget.explain(error) if isinstance(error, RunStoppedError) else str(error))
        raise GoldgateError(f"the model in `review.embeddings` cannot be used: {reason}") from None
    finally:
        await run_context.close()
    return embedder.name, EmbeddingIndex(vectors[len(UNRELATED_TEXTS) :], vectors[: len(UNRELATED_TEXTS)])


async def _embed_texts(embedder: Any, texts: Sequence[str]) -> Matrix:
    unique_texts = list(dict.fromkeys(texts))
    vectors: dict[str, Matrix] = {}
    for start in range(0, len(unique_texts), _EMBEDDING_BATCH_SIZE):
        batch = unique_texts[start : start + _EMBEDDING_BATCH_SIZE]
        results = await asyncio.gather(*map(embedder.embed, batch), return_exceptions=True)
        for text, result in zip(batch, results, strict=True):
            if isinstance(result, BaseException):
                raise result
            vectors[text] = result[0]
    if len({len(vector) for vector in vectors.values()}) > 1:
        raise ValidationError(
            "its vectors differ in length, so the model behind that name has changed.", hint="Give it a new name."
        )
    return np.stack([vectors[text] for text in texts])
