"""Similarity of an output to a reference: by embeddings, or by the standard BLEU and ROUGE."""

import asyncio
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from goldgate.core.errors import ScorerError, TargetError, ValidationError
from goldgate.core.records import Check
from goldgate.core.tokens import split_words
from goldgate.core.values import Proportion, encode, to_text
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.templates import fill_env
from goldgate.scorers.deterministic.overlap import References, apply_threshold, compute_f1, count_shared_ngrams
from goldgate.scorers.registry import ScorerInput, ScorerResult, scorer

if TYPE_CHECKING:
    from goldgate.providers.models.embeddings import Embedder

_DEFAULT_MODEL_BY_ENV_NAME = {
    "OPENAI_API_KEY": "openai:text-embedding-3-large",
    "GEMINI_API_KEY": "google:gemini-embedding-001",
    "GOOGLE_API_KEY": "google:gemini-embedding-001",
}


def _get_embedder(check: Check, context: SuiteContext) -> Embedder:
    """Return the check's embedder. The suite's judge is a chat model, so only its `embedding` entry is used."""
    from goldgate.providers.models.embeddings import DEFAULT_LOCAL_MODEL, Embedder

    spec = check.provider or (
        context.default_judge.get("embedding") if isinstance(context.default_judge, dict) else None
    )
    spec = spec.get("embedding") if isinstance(spec, dict) and "id" not in spec else spec
    if spec is None:
        spec = next((model for key, model in _DEFAULT_MODEL_BY_ENV_NAME.items() if context.env.get(key)), None)
        if spec is None:
            raise ValidationError(
                "`similar` needs an embedding model.",
                hint=f"Set `provider` on it; `{DEFAULT_LOCAL_MODEL}` needs no key.",
            )
        context.run.add_note(f"`similar` uses {spec}. Name it as the check's `provider`, so that it stays the same.")
    provider = fill_env(spec if isinstance(spec, dict) else {"id": spec}, context.env)
    key = encode(provider)
    if key not in context.embedders:
        context.embedders[key] = Embedder(to_text(provider["id"]), provider.get("config") or {}, context)
    embedder: Embedder = context.embedders[key]
    return embedder


@scorer("similar", setup=_get_embedder)
async def similar(
    scorer_input: ScorerInput, setup: Any, value: References, threshold: Proportion = 0.75
) -> ScorerResult:
    """Score the cosine similarity of the embeddings of the output and the closest `value`, clamped at 0."""
    if not scorer_input.text.strip():
        return ScorerResult(passed=False, reason="is empty", value=0.0)
    try:
        (output_vector, cost), *references = await asyncio.gather(*map(setup.embed, (scorer_input.text, *value)))
    except TargetError as error:
        raise ScorerError(f"the embedding failed: {error}") from None
    norm_products = [
        float(output_vector @ output_vector) * float(vector @ vector) if len(output_vector) == len(vector) else 0.0
        for vector, _ in references
    ]
    if not all(0 < norm_product < float("inf") for norm_product in norm_products):
        raise ScorerError(f"{setup.name} gave vectors that cannot be compared")
    cosine = max(
        float(output_vector @ vector) / norm_product**0.5
        for (vector, _), norm_product in zip(references, norm_products, strict=True)
    )
    score = min(1.0, max(0.0, round(cosine, 6)))
    cost += sum(reference_cost for _, reference_cost in references)
    reason = f"has similarity {cosine:.3f} by {setup.name} (threshold {threshold:g})"
    return ScorerResult(passed=score >= threshold, reason=reason, value=score, cost=cost or None)


@cache
def _get_bleu_metric() -> Any:
    from sacrebleu.metrics.bleu import BLEU

    return BLEU(effective_order=True)


@scorer("sacrebleu")
def sacre_bleu(scorer_input: ScorerInput, value: References, threshold: Proportion = 0.5) -> ScorerResult:
    """Score sentence BLEU as the sacrebleu package computes it, divided by 100."""
    return apply_threshold(
        "BLEU", min(1.0, _get_bleu_metric().sentence_score(scorer_input.text, value).score / 100), threshold
    )


@scorer("rouge-score", version=2)
def rouge_score(
    scorer_input: ScorerInput,
    value: References,
    threshold: Proportion = 0.5,
    variant: Literal["rouge1", "rouge2", "rougeL"] = "rougeL",
) -> ScorerResult:
    """Score the F1 of `rouge1`, `rouge2` or `rougeL` as Google's rouge-score package does, without stemming.

    Unlike there, the letters of [every script](../guides/similarity.md#other-scripts) count.
    """
    from rapidfuzz.distance import LCSseq

    words, *references = map(split_words, (scorer_input.text, *value))
    size = 2 if variant == "rouge2" else 1

    def score_reference(reference: list[str]) -> float:
        shared_count = (
            LCSseq.similarity(words, reference) if variant == "rougeL" else count_shared_ngrams(words, reference, size)
        )
        return compute_f1(shared_count, len(words) - size + 1, len(reference) - size + 1)

    return apply_threshold(variant, max(map(score_reference, references)), threshold)
