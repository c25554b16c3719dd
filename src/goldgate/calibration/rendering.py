"""Renders a calibration as report blocks."""

from collections.abc import Callable, Iterator

from goldgate.calibration.statistics import Calibration
from goldgate.core.values import format_count
from goldgate.reports.blocks import Block, Heading, Lines, Table
from goldgate.reports.text_layout import format_percent, format_score

_STATISTICS: dict[str, tuple[str, Callable[[float], str]]] = {
    "agreement": ("Agreement on the verdict", format_percent),
    "kappa": ("Kappa", format_score),
    "exact": ("Same rating", format_percent),
    "within_one": ("Within one", format_percent),
    "pearson": ("Pearson", format_score),
    "spearman": ("Spearman", format_score),
    "kendall": ("Kendall", format_score),
    "consistency": ("Same in both orders", format_percent),
    "between_raters": ("Agreement between raters", format_percent),
    "kappa_between_raters": ("Kappa between raters", format_score),
}
_GRADED_ONLY = ("exact", "within_one", "pearson", "spearman", "kendall")  # redundant for pass/fail ratings


def format_interval(interval: tuple[float, float] | None, format_value: Callable[[float], str] = format_score) -> str:
    return " to ".join(map(format_value, interval)) if interval else ""


def _format_rating(value: float | None) -> str:
    return "none" if value is None else f"{value:.3g}"


def _build_confusion_table(calibration: Calibration) -> Table:
    cells = {(human, judge): count for human, judge, count in calibration.confusion}
    humans = sorted({human for human, _ in cells})
    judges = sorted({judge for _, judge in cells}, key=lambda value: (value is None, value))
    rows = ([_format_rating(human), *(f"{cells.get((human, judge), 0):,}" for judge in judges)] for human in humans)
    return Table([["Human \\ judge", *map(_format_rating, judges)], *rows])


def build_statistics_table(calibration: Calibration) -> Table:
    is_graded = len({rating for human, judge, _ in calibration.confusion for rating in (human, judge)} - {None}) > 2
    rows = [
        [title, format_value(value), format_interval(calibration.intervals.get(name), format_value)]
        for name, (title, format_value) in _STATISTICS.items()
        if (value := getattr(calibration, name)) is not None and (is_graded or name not in _GRADED_ONLY)
    ]
    return Table([[format_count(calibration.n, "label"), "", "95% interval"], *rows])


def build_bias_tables(calibration: Calibration) -> list[Table]:
    rows = [
        [bias.trait, "found" if bias.found else "", f"{bias.size:+.3f}", format_interval(bias.interval)]
        for bias in calibration.biases
    ]
    return [Table([["Bias towards", "", "Size", "95% interval"], *rows], text_column_count=2)] if rows else []


def list_remarks(calibration: Calibration) -> list[str]:
    lines = []
    if calibration.no_verdict:
        lines.append(
            f"The judge did not rate {format_count(calibration.no_verdict, 'output')}. Each counts as a disagreement."
        )
    if corrected := calibration.corrected:
        estimate = f"{format_score(corrected.mean)} ({format_interval(corrected.interval)})"
        lines.append(f"Over all outputs the judge's mean is {format_score(corrected.judge_mean)}.")
        lines.append(f"If the labels are a random sample, the human mean is {estimate}.")
    return [*calibration.reasons, *lines]


def render_calibration(calibration: Calibration) -> Iterator[Block]:
    yield from (build_statistics_table(calibration), _build_confusion_table(calibration))
    if calibration.worst:
        yield Table(
            [
                ["Worst disagreements", "Human", "Judge"],
                *(
                    [disagreement.id, _format_rating(disagreement.human), _format_rating(disagreement.judge)]
                    for disagreement in calibration.worst
                ),
            ]
        )
    yield from build_bias_tables(calibration)
    if calibration.usable:
        yield Heading("USABLE", "green")
    elif calibration.decided:
        yield Heading("NOT USABLE", "red")
    else:
        yield Heading("NO VERDICT", "yellow")
    yield Lines(list_remarks(calibration))
