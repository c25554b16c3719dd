"""Rubrics, and the parsing of a judge's response on a rubric's scale."""

import re
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import ValidationError, format_suggestion
from goldgate.core.group_names import normalize_name
from goldgate.core.values import quote_value, to_text, truncate_text
from goldgate.formats import record_files
from goldgate.scorers.judges.judge import build_object_schema
from goldgate.scorers.judges.responses import UnreadableResponseError, get_text_before_score, read_final_verdict

_ITEM_PROPERTIES = {"text": {"type": "string"}, "holds": {"type": "boolean"}}


class Rubric(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """The criteria and scale of a judge. `criteria` are inserted into the built-in prompt, and `prompt` replaces it."""

    criteria: str = ""
    prompt: str | None = None
    scale: Literal["pass-fail", "share", "ranked"] | tuple[int, int] | dict[str, float] = (1, 5)
    pass_at: float | None = None
    needs: tuple[Literal["expected", "context", "calls"], ...] = ()

    @property
    def choices(self) -> dict[str, float] | None:
        """The score of each choice, or None if the scale is not categorical."""
        if self.scale == "pass-fail":
            return {"pass": 1, "fail": 0}
        return self.scale if isinstance(self.scale, dict) else None

    @property
    def pass_threshold(self) -> float:
        """The lowest passing score, from 0 to 1. For choices it is just over 0.5, so that a split panel fails."""
        if self.pass_at is None:
            return 0.501 if self.choices else 0.7
        if isinstance(self.scale, tuple):
            low, high = self.scale
            return (self.pass_at - low) / (high - low)
        return self.pass_at

    @property
    def response_format(self) -> tuple[str, dict[str, Any]]:
        """The instruction for the key after the reasoning, and the JSON Schema of the whole response."""
        key = "score"
        schema: dict[str, Any]
        if self.choices:
            description = f"one of {', '.join(self.choices)}"
            schema = {"type": "string", "enum": list(self.choices)}
        elif isinstance(self.scale, tuple):
            low, high = self.scale
            description = f"a whole number from {low} (worst) to {high} (best)"
            schema = {"type": "integer", "enum": list(range(low, high + 1))}
        else:
            key = "items"
            description = 'a list of {"text": the item in brief, "holds": true or false}'
            schema = {"type": "array", "items": build_object_schema(_ITEM_PROPERTIES)}
        return f'"{key}": {description}', build_object_schema({"reasoning": {"type": "string"}, key: schema})

    def parse_response(self, response: str, judged_text: str) -> tuple[float, str]:
        """Return the score from 0 to 1 and the reasoning. A verdict that is also in `judged_text` is a quotation."""
        key = "items" if self.scale in ("share", "ranked") else "score"
        score, verdict = read_final_verdict(
            response,
            judged_text=judged_text,
            keys=[key],
            parse=lambda verdict: self._parse_score(verdict[key]),
            is_positive=lambda score: score >= self.pass_threshold,
            score_lines=key == "score",
        )
        reasoning = verdict.get("reasoning") or verdict.get("reason") or get_text_before_score(response)
        return score, truncate_text(to_text(reasoning).strip().removeprefix("REASONING:").strip(), 4000)

    def _parse_score(self, rating: Any) -> float:
        if choices := self.choices:
            scores_by_name = {normalize_name(name): score for name, score in choices.items()}
            score = scores_by_name.get(normalize_name(to_text(rating)))
            if score is None:
                raise UnreadableResponseError(f"has {quote_value(rating)}, which is not one of {', '.join(choices)}")
            return score
        if not isinstance(self.scale, tuple):
            return _score_items(rating, is_ranked=self.scale == "ranked")
        low, high = self.scale
        match = re.fullmatch(rf"(-?\d{{1,9}}(?:\.\d+)?)(?:\s*(?:/|out of)\s*{high})?", to_text(rating))
        if not (match and low <= float(match[1]) <= high):
            raise UnreadableResponseError(f"has the score {quote_value(rating)}, which is not from {low} to {high}")
        number = float(match[1])
        # A custom prompt on [0, 1] asks for a fraction, and no rescaling can misread one.
        if not (number.is_integer() or (self.prompt and self.scale == (0, 1))):
            raise UnreadableResponseError(
                f"has the score {quote_value(rating)}, which is not an integer from {low} to {high}"
            )
        return (number - low) / (high - low)


def _score_items(items: Any, *, is_ranked: bool) -> float:
    """Return the fraction of `items` that hold, or with `is_ranked` their average precision."""
    if type(items) is not list or not all(isinstance(item, dict) and type(item.get("holds")) is bool for item in items):
        raise UnreadableResponseError("has `items` without a boolean `holds` in each")
    flags: list[bool] = [item["holds"] for item in items]
    if not (is_ranked and any(flags)):
        return sum(flags) / max(1, len(flags))
    hit_counts = accumulate(map(int, flags))
    return sum(hit_count / rank for rank, hit_count in enumerate(hit_counts, 1) if flags[rank - 1]) / sum(flags)


@cache
def load_builtin_rubrics() -> dict[str, Rubric]:
    document = record_files.read_document(Path(__file__).with_name("rubrics.yaml"))
    return {name: convert_strict(rubric, Rubric) for name, rubric in document.items()}


def read_rubric(value: Any, context: object = None) -> Rubric:
    """Return the built-in rubric named `value`, or validate `value` as a rubric. Raises `ValidationError`."""
    if isinstance(value, str):
        if value not in load_builtin_rubrics():
            raise ValidationError(
                f"there is no rubric {quote_value(value)}.",
                hint=f"{format_suggestion(value, load_builtin_rubrics())} Or write {{criteria: ...}}.",
            )
        return load_builtin_rubrics()[value]
    rubric = convert_strict(value, Rubric)
    if not (rubric.criteria.strip() or rubric.prompt):
        raise ValidationError("a rubric needs `criteria` or a `prompt`.", hint="Describe a good output in `criteria`.")
    if isinstance(rubric.scale, tuple) and not 0 < rubric.scale[1] - rubric.scale[0] <= 100:
        raise ValidationError(
            "a scale is its lowest score and then its highest, such as [1, 5], at most 100 apart.", "scale"
        )
    scores = set((rubric.choices or {}).values())
    if isinstance(rubric.scale, dict) and (len(scores) < 2 or not all(0 <= score <= 1 for score in scores)):
        raise ValidationError("the choices in `scale` need scores from 0 to 1 that are not all equal.", "scale")
    if not 0 < rubric.pass_threshold <= 1:
        raise ValidationError(
            "`passAt` must be on the scale and above its lowest score, or every output would pass.", "passAt"
        )
    return rubric
