"""Similarity of inputs, from 0 to 1, by shared words or by embeddings."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import count
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from goldgate.core.tokens import COMBINING_MARK, compile_unicode_pattern

RowIndexes = NDArray[np.intp]
Matrix = NDArray[np.float32]

UNRELATED_TEXTS = (
    "How long should I boil an egg?",
    "The defendant's appeal was dismissed with costs.",
    "Fix the off-by-one error in this loop.",
    "Who won the 1998 World Cup?",
    "My knee hurts when I climb stairs.",
    "Write a poem about autumn rain.",
)
"""Their mean cosine is a model's zero point. Some models give any two texts a cosine of 0.7."""

_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_ASCII_WORD = re.compile(r"([a-z]{1,6})[a-z]*")
_SPACED_LETTER = rf"[[\p{{L}}{COMBINING_MARK}]--[{_UNSPACED_SCRIPTS}]]"
_WORD = rf"({_SPACED_LETTER}{{1,6}}){_SPACED_LETTER}*"
_BIGRAM = re.compile(rf"(?=([{_UNSPACED_SCRIPTS}]{{2}}))")
_MAX_BLOCK_CELLS = 2**21
_COMMON_TERM_SHARE = 1 / 32
_MAX_COMMON_TERMS = 4096
_MAX_DENSE_CELLS = 2**24


class SimilarityIndex(Protocol):
    """A list of texts that can be compared by their row indexes."""

    coverage_threshold: float
    """The minimum similarity at which a golden covers an input."""
    duplicate_threshold: float
    """The minimum similarity at which two inputs are near-duplicates."""

    def build_comparator(self, columns: RowIndexes) -> Callable[[RowIndexes], Matrix]:
        """Return a function from row indexes to their similarity matrix against `columns`."""


def find_nearest_neighbors(index: SimilarityIndex, rows: RowIndexes, columns: RowIndexes) -> tuple[Matrix, RowIndexes]:
    """Return each row's similarity to the nearest of `columns`, and that neighbor's index in `columns`."""
    similarities = np.zeros(len(rows), np.float32)
    nearest_indexes = np.zeros(len(rows), np.intp)
    if len(columns):
        compare = index.build_comparator(columns)
        step = max(1, min(1024, _MAX_BLOCK_CELLS // len(columns)))
        for start in range(0, len(rows), step):
            block = compare(rows[start : start + step])
            nearest_indexes[start : start + step] = block_indexes = block.argmax(axis=1)
            similarities[start : start + step] = block[np.arange(len(block)), block_indexes]
    return similarities.clip(0, 1), nearest_indexes


def extract_terms(text: str) -> set[str]:
    """Return the first six letters of each word, which merges most inflections, or bigrams in unspaced scripts.

    Numbers are omitted, so that the same question about another order has the same terms.
    """
    if text.isascii():
        return set(_ASCII_WORD.findall(text.lower())) or {text.strip()}
    text = unicodedata.normalize("NFKC", text).casefold()
    return {*compile_unicode_pattern(_WORD).findall(text), *_BIGRAM.findall(text)} or {text.strip()}


def _expand_ranges(starts: RowIndexes, lengths: RowIndexes) -> RowIndexes:
    """Return the concatenated indexes of the ranges with these `starts` and `lengths`."""
    indexes: RowIndexes = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    return indexes


class TfidfIndex:
    """Cosine similarity between sets of terms, weighted by inverse document frequency."""

    coverage_threshold = 0.45
    duplicate_threshold = 0.7

    def __init__(self, texts: Iterable[str]) -> None:
        term_ids: defaultdict[str, int] = defaultdict(count().__next__)
        terms = array("i")
        lengths = array("i")
        for text_terms in map(extract_terms, texts):
            terms.extend(map(term_ids.__getitem__, text_terms))
            lengths.append(len(text_terms))
        self._terms = np.asarray(terms)
        self._lengths = np.asarray(lengths, np.intp)
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._vocabulary_size = len(term_ids)
        idf = np.log((len(lengths) + 1) / np.bincount(self._terms))
        self._weights = np.sqrt(idf).astype(np.float32)[self._terms]
        self._weights /= np.repeat(np.sqrt(np.add.reduceat(self._weights**2, self._starts)), self._lengths)

    def _get_entries(self, rows: RowIndexes) -> tuple[RowIndexes, NDArray[np.int32], Matrix]:
        """Return, for each term of the texts at `rows`, the text's index in `rows`, the term and its weight."""
        entry_indexes = _expand_ranges(self._starts[rows], self._lengths[rows])
        return (
            np.repeat(np.arange(len(rows)), self._lengths[rows]),
            self._terms[entry_indexes],
            self._weights[entry_indexes],
        )

    def build_comparator(self, columns: RowIndexes) -> Callable[[RowIndexes], Matrix]:
        """Return an exact comparator: a matrix product for common terms, plus an inverted index for rare ones."""
        text_indexes, terms, weights = self._get_entries(columns)
        document_counts = np.bincount(terms, minlength=self._vocabulary_size)
        max_common_count = min(_MAX_COMMON_TERMS, _MAX_DENSE_CELLS // max(1, len(columns)))
        common = np.argsort(-document_counts)[
            : min(max_common_count, np.count_nonzero(document_counts > len(columns) * _COMMON_TERM_SHARE))
        ]
        slots = np.full(self._vocabulary_size, -1, np.int16)
        slots[common] = np.arange(len(common))
        document_counts[common] = 0

        def build_dense_matrix(
            size: int, text_indexes: RowIndexes, terms: NDArray[np.int32], weights: Matrix
        ) -> Matrix:
            matrix = np.zeros((size, len(common)), np.float32)
            is_common = slots[terms] >= 0
            matrix[text_indexes[is_common], slots[terms[is_common]]] = weights[is_common]
            return matrix

        column_matrix = build_dense_matrix(len(columns), text_indexes, terms, weights).T
        rare = np.flatnonzero(slots[terms] < 0)
        rare = rare[np.argsort(terms[rare], kind="stable")]
        rare_columns = text_indexes[rare]
        rare_weights = weights[rare]
        posting_offsets = np.cumsum(document_counts) - document_counts

        def compare(rows: RowIndexes) -> Matrix:
            text_indexes, terms, weights = self._get_entries(rows)
            block = build_dense_matrix(len(rows), text_indexes, terms, weights) @ column_matrix
            lengths = document_counts[terms]
            entry_indexes = _expand_ranges(posting_offsets[terms], lengths)
            cells = np.repeat(text_indexes * len(columns), lengths) + rare_columns[entry_indexes]
            np.add.at(block.reshape(-1), cells, np.repeat(weights, lengths) * rare_weights[entry_indexes])
            return np.asarray(block)

        return compare


class EmbeddingIndex:
    """Cosine similarity between embeddings, rescaled so that unrelated texts score 0."""

    coverage_threshold = 0.55
    duplicate_threshold = 0.85

    def __init__(self, vectors: Matrix, unrelated: Matrix) -> None:
        self._vectors = _normalize_rows(vectors)
        unrelated_vectors = _normalize_rows(unrelated)
        self._baseline_cosine = np.float32(
            min(0.99, (unrelated_vectors @ unrelated_vectors.T)[np.triu_indices(len(unrelated_vectors), 1)].mean())
        )

    def build_comparator(self, columns: RowIndexes) -> Callable[[RowIndexes], Matrix]:
        column_matrix = self._vectors[columns].T
        return lambda rows: np.asarray(
            (self._vectors[rows] @ column_matrix - self._baseline_cosine) / (1 - self._baseline_cosine), np.float32
        )


def _normalize_rows(vectors: Matrix) -> Matrix:
    normalized: Matrix = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return normalized
