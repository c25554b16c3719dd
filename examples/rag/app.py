"""A small retrieval application. It returns the handbook's best-matching sentence; a real one would call a model."""

import re
from pathlib import Path

STOP_WORDS = {"a", "at", "can", "do", "doe", "for", "how", "i", "in", "is", "my", "of", "the", "to", "what", "you"}
FALLBACK_OUTPUT = "The handbook does not say."


def extract_keywords(text):
    """Return the lowercase words of `text`, without stop words and without a trailing `s`."""
    words = set(re.findall(r"\w+", text.lower())) - STOP_WORDS
    return {word.removesuffix("s") for word in words} - STOP_WORDS


def count_shared_keywords(question, text):
    return len(extract_keywords(question) & extract_keywords(text))


def retrieve_passages(question, limit):
    """Return up to `limit` passages that share at least two keywords with `question`, by name, best match first."""
    passages = re.findall(r"## (\w+)\n(.+)", Path("handbook.md").read_text(encoding="utf-8"))
    ranking = sorted(((count_shared_keywords(question, text), name, text) for name, text in passages), reverse=True)
    return {name: text for shared, name, text in ranking[:limit] if shared >= 2}


def call_api(question, options):
    """Return the retrieved sentence that best matches `question`, followed by the name of its passage."""
    passages = retrieve_passages(question, options["config"]["passages"])
    sentences = [(sentence, name) for name, text in passages.items() for sentence in re.split(r"(?<=\.) ", text)]
    best = max(sentences, key=lambda pair: count_shared_keywords(question, pair[0]), default=None)
    output = f"{best[0]} [{best[1]}]" if best else FALLBACK_OUTPUT
    # Checks can read `metadata`. The faithfulness and relevance judges read its `context` key.
    return {"output": output, "metadata": {"context": list(passages.values()), "sources": list(passages)}}
