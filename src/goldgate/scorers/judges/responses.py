"""Finds the final verdict in a judge's response, apart from its reasoning, drafts and quotations."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from goldgate.core.errors import ScorerError
from goldgate.core.records import Output
from goldgate.core.unambiguous_json import parse_unambiguous_json
from goldgate.core.values import quote_value, to_text
from goldgate.scorers.deterministic.json_structure import find_embedded_json

type JsonObject = dict[str, Any]

_REASONING_NAMES = "think|thinking|thoughts?|reason|reasoning|reflection|scratchpad|analysis|draft|inner_monologue"
_REASONING_TAG = re.compile(
    rf"(?<!`)<(?P<closing>/)?(?P<name>(?:\w{{1,20}}:)?(?:{_REASONING_NAMES}))(?:\s[^<>]{{0,200}})?>", re.IGNORECASE
)
_VENDOR_DELIMITERS = (
    (re.compile(r"\[THINK\]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>|<\|channel\|>analysis"), "<think>"),
    (re.compile(r"\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>|<\|channel\|>final"), "</think>"),
)
_OBJECT_START = re.compile(r"""\{\s*(?:"[^"\n]{0,200}"|'?\w{1,200}'?)\s*:""")
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[{}]')
_SCORE_LINE = re.compile(r"(?i)\bSCORE[*_]*\s*:[\s*_]*([^\n*<]+)")
_MARKUP = re.compile(r"</?[\w|:-]{1,40}>|```\w*")
_WORD = re.compile(r"\w+")
_SENTENCE_END = re.compile(r"[.!?]\s")
_VERDICT_LABEL = re.compile(r"(?i)(?:verdict|result|evaluation|assessment|grade|rating|judge?ment)\W*:\W*$")
_MEMBER_NAME = re.compile(r"""[{,]\s*["']\w+["']\s*:[\s\[]*$""")
_MENTION_PREFIX = re.compile(r"""\w,?[ \t]+["'(*]*\Z""")
_MENTION_SUFFIX = re.compile(r"""["')*]*(?:[,.;]|[ \t]+[a-z])""")
_TAG_NOUN = re.compile(r"""["'*]*[ \t]+(?:tag|block|element|section)s?\b""")
_PROVISIONAL_LABEL = re.compile(
    r"(?i)\b(?:(?:draft|initial|preliminary|tentative|provisional|previous|original|example|sample|max|maximum|min"
    r"|minimum|highest|lowest|possible|passing|perfect)(?: \w+)?|(?<!\bI )would (?:get|receive|score|earn)(?: a)?)"
    r"[*_ ]*(?::[\s*_]*)?\Z"
)
_OVERALL_LABEL = re.compile(r"(?i)\b(?:final|overall|total|my|the|so|thus|therefore)[\W_]*\Z|:|\A[\W\d_]*\Z")
_OTHER_RATING = re.compile(
    r"(?i)\b(?:verdict|rating|grade|score|result|decision|overall)[*_]*\s*(?:[:=]|(?:is|of) [*_]*(?:\d|pass|fail))"
    r"|\b(?:give|rate|score|award)s? (?:it|this)\b|\b\d+(?:\.\d+)?\s*(?:/|out of)\s*\d"
)
_REVISION = re.compile(
    r"(?im)(?:^|[.!?]\s)\W*(?:wait|actually|hmm|oops|no,)(?!\w)|\b(?:correction|scratch that|on (?:\w+ )?reflection"
    r"|second thoughts?|reconsider\w*|final (?:verdict|score|rating|grade|decision))\b"
)
_EXPLANATION_LABEL = re.compile(r"(?i)\W*(?:reason|reasoning|explanation|rationale|justification|feedback)[*_]*\s*:")
_CONTRAST = re.compile(r"(?im)(?:^|[.!?]\s)\W*(?:but|however|yet|instead)\b")
_NEGATIVE_OUTCOME = re.compile(
    r"(?i)\b(?:fail(?:s|ed)?|wrong|incorrect|false|reject\w*)\b|(?:\bnot|n't) (?:pass|meet|match|satisfy|correct)"
)
_POSITIVE_OUTCOME = re.compile(r"(?i)(?<!not )(?<!n't )\b(?:pass(?:es|ed)?|(?:it|this|answer) is (?:correct|right))\b")
_CONTEXT_LENGTH = 200
_MAX_LABEL_WORDS = 2


class UnreadableResponseError(ScorerError):
    """A response that does not contain exactly one verdict within the scale."""


class _Span(Struct, frozen=True):
    """`text[start:end]` and its decoded `value`, which is None for a malformed object."""

    start: int
    end: int
    value: JsonObject | None
    is_score_line: bool = False


def _find_objects(text: str) -> list[_Span]:
    """Return the outermost balanced `{key: ...}` spans, malformed ones included, in one pass over `text`."""
    ranges: list[tuple[int, int]] = []
    open_indexes: list[int] = []
    index = 0
    while match := (_STRING_OR_BRACE if open_indexes else _OBJECT_START).search(text, index):
        index = match.end()
        if match[0].startswith("{"):
            open_indexes.append(match.start())
            index = match.start() + 1
        elif match[0] == "}":
            start = open_indexes.pop()
            while ranges and ranges[-1][0] > start:
                ranges.pop()
            ranges.append((start, index))
    return [_Span(start, end, parse_unambiguous_json(text[start:end])) for start, end in ranges]


def _mask_valid_objects(text: str, spans: Sequence[_Span]) -> str:
    """Return `text` with each valid object replaced by as many newlines, so that no pattern matches inside one."""
    pieces = []
    index = 0
    for span in spans:
        if span.value is not None:
            pieces += [text[index : span.start], "\n" * (span.end - span.start)]
            index = span.end
    return "".join([*pieces, text[index:]])


def _is_tag_mention(tag: re.Match[str]) -> bool:
    """Return whether the opening `tag` is a word in a sentence, as in "It uses a <reasoning> tag"."""
    if _TAG_NOUN.match(tag.string, tag.end()):
        return True
    prefix = tag.string[max(0, tag.start() - _CONTEXT_LENGTH) : tag.start()]
    return bool(_MENTION_PREFIX.search(prefix) and _MENTION_SUFFIX.match(tag.string, tag.end()))


def remove_reasoning(text: str) -> str:
    """Return `text` without `<think>` and similar blocks, or "" if one is never closed.

    A closing tag without an opening tag ends a block that the server's chat template opened. An opening tag
    that a sentence only mentions starts no block, unless a closing tag follows.
    """
    for delimiter, replacement in _VENDOR_DELIMITERS:
        text = delimiter.sub(replacement, text)
    pieces: list[str] = []
    index = 0
    open_name = None
    tags = list(_REASONING_TAG.finditer(_mask_valid_objects(text, _find_objects(text))))
    last_closing_indexes = {tag["name"].lower(): tag.start() for tag in tags if tag["closing"]}
    for tag in tags:
        name = tag["name"].lower()
        if open_name is None and tag["closing"]:
            pieces = []
            index = tag.end()
        elif open_name is None:
            if last_closing_indexes.get(name, -1) < tag.start() and _is_tag_mention(tag):
                continue
            pieces.append(text[index : tag.start()])
            open_name = name
        elif tag["closing"] and name == open_name:
            index = tag.end()
            open_name = None
    return "" if open_name else "\n".join([*pieces, text[index:]])


def get_response_text(output: Output) -> str:
    """Return the text of `output` without the reasoning that a provider's `showThinking` puts before it."""
    return output.text.removeprefix(f"Thinking: {output.reasoning}\n\n") if output.reasoning else output.text


def get_text_before_score(response: str) -> str:
    """Return the reasoning of a `REASONING: ... SCORE: N` response."""
    return _SCORE_LINE.split(response, maxsplit=1)[0]


def _find_score_lines(text: str) -> Iterator[_Span]:
    for match in _SCORE_LINE.finditer(text):
        yield _Span(match.start(), match.end(), {"score": match[1].strip().rstrip(".")}, is_score_line=True)


def _is_stated(span: _Span, text: str) -> bool:
    """Return whether `span` is stated as a verdict, as opposed to mentioned inside a sentence or a broken object."""
    before = text[max(0, span.start - _CONTEXT_LENGTH) : span.start]
    after = _MARKUP.sub("", text[span.end : span.end + _CONTEXT_LENGTH])
    line_prefix = _MARKUP.sub("", before).rpartition("\n")[2]
    ends_response = not _WORD.search(after)
    if span.is_score_line:
        label = _SENTENCE_END.split(line_prefix)[-1]
        is_upper_case = text.startswith("SCORE", span.start)
        return len(_WORD.findall(label)) <= _MAX_LABEL_WORDS or (is_upper_case and ends_response)
    if _MEMBER_NAME.search(before):
        return False
    if ends_response or not _WORD.search(line_prefix) or _VERDICT_LABEL.search(line_prefix):
        return True
    return line_prefix.rstrip("`* ").endswith(":") and not after.partition("\n")[0].strip("`* \r")


def _is_final(span: _Span, text: str, *, is_positive: bool) -> bool:
    """Return whether `span`, the last verdict in `text`, is neither a draft, a sub-score nor contradicted afterwards.

    `is_positive` is whether the verdict favours the output.
    """
    before = _MARKUP.sub("", text[max(0, span.start - _CONTEXT_LENGTH) : span.start])
    after = _MARKUP.sub("", text[span.end :])
    if _PROVISIONAL_LABEL.search(before):
        return False
    has_trailing_text = bool(_WORD.search(after))
    if span.is_score_line and not _OVERALL_LABEL.search(_SENTENCE_END.split(before.rpartition("\n")[2])[-1]):
        # A score with a label such as "Fluency" is the verdict only as the last line and the only rating.
        return not has_trailing_text and not _OTHER_RATING.search(text, 0, span.start)
    if not has_trailing_text:
        return True
    if _REVISION.search(after) or _OTHER_RATING.search(after):
        return False
    if _EXPLANATION_LABEL.match(after):
        return True
    opposite_outcome = _NEGATIVE_OUTCOME if is_positive else _POSITIVE_OUTCOME
    return not (_CONTRAST.search(after) or opposite_outcome.search(after))


def _find_candidates(text: str, keys: Sequence[str], *, score_lines: bool) -> list[_Span]:
    """Return every span of `text` that is, or was meant to be, a verdict with one of `keys`, in order."""
    key_pattern = re.compile(rf"""[{{,]\s*["']?(?:{"|".join(keys)})["']?\s*:""")
    objects = _find_objects(text)
    prose = _mask_valid_objects(text, objects)
    candidates = [span for span in objects if span.value and not span.value.keys().isdisjoint(keys)]
    has_json_verdict = bool(candidates)
    candidates += [_Span(match.start(), match.end(), None) for match in key_pattern.finditer(prose)]
    if score_lines:
        candidates += [span for span in _find_score_lines(prose) if not has_json_verdict or _is_stated(span, text)]
    return sorted(candidates, key=lambda span: span.start)


def _get_quotation_key(verdict: JsonObject) -> Any:
    """Return the value to compare quotations by: for a bare score its first word, as a quotation may end anywhere."""
    if verdict.keys() == {"score"}:
        return _WORD.findall(to_text(verdict["score"]).casefold())[:1]
    return verdict


def _list_quotation_keys(judged_text: str, keys: Sequence[str]) -> list[Any]:
    items = [
        item for value in find_embedded_json(judged_text) for item in (value if isinstance(value, list) else [value])
    ]
    items += [span.value for span in _find_score_lines(judged_text)]
    return [_get_quotation_key(item) for item in items if isinstance(item, dict) and not item.keys().isdisjoint(keys)]


def read_final_verdict[V](
    response: str,
    *,
    judged_text: str,
    keys: Sequence[str],
    parse: Callable[[JsonObject], V],
    is_positive: Callable[[V], bool],
    score_lines: bool = False,
) -> tuple[V, JsonObject]:
    """Return `parse(verdict)` and the verdict: the last JSON object with one of `keys`, outside reasoning blocks.

    With `score_lines`, `SCORE: N` is a verdict too. One that `judged_text` also contains is a quotation.
    `is_positive` returns whether a parsed verdict favours the output. Raises `UnreadableResponseError` unless the last
    verdict is well-formed, is the judge's own, agrees with its earlier ones and is not contradicted by later text.
    """
    text = remove_reasoning(response)
    quotation_keys = _list_quotation_keys(judged_text, keys)
    candidates = _find_candidates(text, keys, score_lines=score_lines)
    unquoted = [span for span in candidates if span.value and _get_quotation_key(span.value) not in quotation_keys]
    if not unquoted or unquoted[-1] is not candidates[-1] or not any(_is_stated(span, text) for span in unquoted):
        raise UnreadableResponseError(f"has no final, well-formed verdict of its own: {quote_value(response, 200)}")
    verdicts = [span.value for span in unquoted if span.value]
    results = [parse(verdict) for verdict in verdicts]
    if any(result != results[0] for result in results):
        raise UnreadableResponseError(f"has {len(results)} verdicts that disagree: {quote_value(response, 200)}")
    if not _is_final(unquoted[-1], text, is_positive=is_positive(results[0])):
        raise UnreadableResponseError(f"has a draft or sub-score, and no final verdict: {quote_value(response, 200)}")
    return results[0], verdicts[0]
