"""Word overlap with a reference, computed as promptfoo's checks of these names compute it."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Annotated, Any

from goldgate.core.errors import ScorerError, ValidationError
from goldgate.core.values import Proportion, to_text
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.deterministic.text import NonEmptyText
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult, scorer

type Words = Sequence[str]

_MAX_STEPS = 5_000_000
# Penn Treebank conventions: punctuation, a final full stop and clitics are words of their own.
_OPENING_QUOTE = re.compile(r'(?:^|(?<=[\s(\[{<]))"')
_SEPARATE = re.compile(r"\.\.\.|--|[;@#$%&?!()\[\]{}<>]|[:,](?!\d)|(?<!\.)(?<!\b[a-z]\.[a-z])\.(?=[\])}>'\s]*$)")
_CLITIC = re.compile(r"(?:n't|'(?:ll|re|ve|s|m|d)|(?<!')')(?= |$)|(?<=\bcan)not\b|(?<=\bgon|\bwan)na\b|(?<=\bgot)ta\b")
_SENTENCE_END = re.compile(
    r"""(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|Jr|vs)\.)(?<!\bMrs\.)(?<!\b[a-z]\.[a-z]\.)(?<!^\d\.)(?<!^\d\d\.)"""
    r"""(?:(?<=[.!?])|(?<=[.!?]["')]))\s+|\n(?=[A-Z]|\d+\.\s)""",
    re.MULTILINE,
)


def _read_references(value: Any, context: SuiteContext) -> list[str]:
    if texts := [text for item in (value if isinstance(value, list) else [value]) if (text := to_text(item).strip())]:
        return texts
    raise ValidationError("the reference is empty.", hint="Set a non-empty `value`.")


References = Annotated[list[str], ParameterReader(_read_references, "text, or a list of references")]


def apply_threshold(name: str, score: float, threshold: float) -> ScorerResult:
    return ScorerResult(
        passed=score >= threshold, reason=f"has {name} {score:.3f} (threshold {threshold:g})", value=score
    )


def _count_ngrams(words: Words, size: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(words[start:] for start in range(size)), strict=False))


def count_shared_ngrams(left: Words, right: Words, size: int) -> int:
    return (_count_ngrams(left, size) & _count_ngrams(right, size)).total()


@scorer("bleu")
def bleu(scorer_input: ScorerInput, value: References, threshold: Proportion = 0.5) -> ScorerResult:
    """Score BLEU-4 over lower-cased words split at white space. Each order takes its best single reference."""
    words = scorer_input.text.lower().split()
    references = [text.lower().split() for text in value]
    if not words:
        return apply_threshold("BLEU", 0.0, threshold)
    orders = range(1, min(4, len(words)) + 1)
    precisions = [
        max(count_shared_ngrams(words, reference, size) for reference in references) / (len(words) - size + 1)
        for size in orders
    ]
    closest_length = min(map(len, references), key=lambda size: (abs(size - len(words)), size))
    mean = sum(math.log(precision or 1e-7) for precision in precisions) / len(precisions)
    return apply_threshold("BLEU", math.exp(mean + min(0.0, 1 - closest_length / len(words))), threshold)


@scorer("gleu")
def gleu(scorer_input: ScorerInput, value: References, threshold: Proportion = 0.5) -> ScorerResult:
    """Score the fraction of 1- to 4-grams shared with the closest reference, out of those of the longer text."""
    words, *references = ([word.rstrip(".") for word in text.lower().split()] for text in (scorer_input.text, *value))

    def score_reference(reference: Words) -> float:
        max_length = max(len(words), len(reference))
        return sum(count_shared_ngrams(words, reference, size) for size in range(1, 5)) / sum(
            max(0, max_length - size) for size in range(4)
        )

    return apply_threshold("GLEU", max(map(score_reference, references)) if any(words) else 0.0, threshold)


def _split_words(text: str) -> list[str]:
    text = _OPENING_QUOTE.sub(" `` ", " ".join(text.lower().split())).replace('"', " '' ")
    return _CLITIC.sub(r" \g<0> ", _SEPARATE.sub(r" \g<0> ", text)).split()


def _split_sentences(text: str, context: SuiteContext) -> list[list[str]]:
    sentences = [words for sentence in _SENTENCE_END.split(text) if (words := _split_words(sentence))]
    if len(sentences) > 1:
        context.run.add_note(
            "rouge-l and rouge-s find sentences by simpler rules than promptfoo, so scores may differ."
        )
    return sentences


def compute_f1(shared_count: int, output_count: int, reference_count: int) -> float:
    return 2 * shared_count / (output_count + reference_count) if shared_count else 0.0


@scorer("rouge-n")
def rouge_n(scorer_input: ScorerInput, value: NonEmptyText, threshold: Proportion = 0.75) -> ScorerResult:
    """Score the F1 of the single words shared with `value`. Case is ignored, and punctuation counts as words."""
    words = _split_words(scorer_input.text)
    reference = _split_words(value)
    return apply_threshold(
        "ROUGE-N", compute_f1(count_shared_ngrams(words, reference, 1), len(words), len(reference)), threshold
    )


def _require_step_limit(step_count: int) -> None:
    if step_count > _MAX_STEPS:
        raise ScorerError("the texts are too long for this metric. Compare a part, with `transform`")


def _find_common_subsequence(words: Words, reference: Words) -> set[int]:
    """Return the indexes in `reference` of a longest common subsequence."""
    table = [[0] * (len(reference) + 1)]
    for word in words:
        row = [0]
        previous_row = table[-1]
        for column, reference_word in enumerate(reference):
            is_match = word == reference_word
            row.append(previous_row[column] + 1 if is_match else max(previous_row[column + 1], row[column]))
        table.append(row)
    indexes = set()
    row_index = len(words)
    column = len(reference)
    while row_index and column:
        if words[row_index - 1] == reference[column - 1]:
            indexes.add(column - 1)
            row_index -= 1
            column -= 1
        elif table[row_index - 1][column] > table[row_index][column - 1]:
            row_index -= 1
        else:
            column -= 1
    return indexes


@scorer("rouge-l")
def rouge_l(scorer_input: ScorerInput, value: NonEmptyText, threshold: Proportion = 0.75) -> ScorerResult:
    """Score the F1 of the longest common subsequences with `value`, sentence by sentence."""
    sentences = _split_sentences(scorer_input.text, scorer_input.context)
    references = _split_sentences(value, scorer_input.context)
    sizes = sum(map(len, sentences)), sum(map(len, references))
    _require_step_limit(sizes[0] * sizes[1])
    matched: Counter[str] = Counter()
    for reference in references:
        indexes = {index for words in sentences for index in _find_common_subsequence(words, reference)}
        matched.update(reference[index] for index in indexes)
    return apply_threshold("ROUGE-L", compute_f1((matched & Counter(chain(*sentences))).total(), *sizes), threshold)


@scorer("rouge-s")
def rouge_s(scorer_input: ScorerInput, value: NonEmptyText, threshold: Proportion = 0.75) -> ScorerResult:
    """Score the F1 of the ordered pairs of words, any distance apart, shared with `value`."""
    words, reference = (
        list(chain(*_split_sentences(text, scorer_input.context))) for text in (scorer_input.text, value)
    )
    common_words = set(words) & set(reference)
    _require_step_limit((len(words) + len(reference)) * len(common_words))

    def count_skip_bigrams(text: Words) -> Counter[tuple[str, str]]:
        bigram_counts = Counter[tuple[str, str]]()
        word_counts = Counter[str]()
        for word in (word for word in text if word in common_words):
            bigram_counts.update({(earlier_word, word): count for earlier_word, count in word_counts.items()})
            word_counts[word] += 1
        return bigram_counts

    shared_count = (count_skip_bigrams(words) & count_skip_bigrams(reference)).total()
    return apply_threshold(
        "ROUGE-S", compute_f1(shared_count, math.comb(len(words), 2), math.comb(len(reference), 2)), threshold
    )
