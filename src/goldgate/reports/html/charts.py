"""Line chart geometry. Coordinates are percentages, so that a chart fits any width without scaling its text."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby


@dataclass(frozen=True)
class Point:
    """A `y` of None is a gap in the line. A `partial` point is drawn hollow and excluded from the line."""

    x: float
    y: float | None
    interval: tuple[float, float] | None = None
    title: str = ""
    href: str | None = None
    partial: bool = False


@dataclass(frozen=True)
class ChartSeries:
    name: str
    points: Sequence[Point]


@dataclass(frozen=True)
class Chart:
    """`labels` are x-axis labels and `marks` are labelled vertical lines, both as (x, text)."""

    title: str
    series: Sequence[ChartSeries]
    format_tick: Callable[[float], str]
    labels: Sequence[tuple[float, str]] = ()
    marks: Sequence[tuple[float, str]] = ()
    from_zero: bool = False

    @cached_property
    def _x_range(self) -> tuple[float, float]:
        xs = [point.x for series in self.series for point in series.points] + [x for x, _ in self.labels] or [0.0]
        margin = max(0.4, (max(xs) - min(xs)) * 0.02)
        return min(xs) - margin, max(xs) + margin

    @cached_property
    def ticks(self) -> list[float]:
        """Round values that span every point and interval."""
        points = [point for series in self.series for point in series.points]
        ys = [y for point in points for y in (point.y, *(point.interval or ())) if y is not None] or [0.0, 1.0]
        low, high = min(*ys, 0.0 if self.from_zero else ys[0]), max(ys)
        if high - low < 1e-9:
            low, high = (min(low, 0.0), max(high, 0.0)) if high else (0.0, 1.0)
        unit = 10.0 ** math.floor(math.log10((high - low) / 4))
        step = next(unit * size for size in (1, 2, 5, 10) if unit * size >= (high - low) / 5)
        return [step * multiple for multiple in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]

    @property
    def dense(self) -> bool:
        return any(len(series.points) > 40 for series in self.series)

    def scale_x(self, value: float) -> float:
        return round(100 * (value - self._x_range[0]) / (self._x_range[1] - self._x_range[0]), 2)

    def scale_y(self, value: float) -> float:
        return round(100 * (self.ticks[-1] - value) / (self.ticks[-1] - self.ticks[0]), 2)

    def build_line_path(self, series: ChartSeries) -> str:
        """Return the SVG path data of the series' line."""
        segments = groupby((point for point in series.points if not point.partial), lambda point: point.y is None)
        return "".join(
            "M" + "L".join(f"{self.scale_x(point.x)} {self.scale_y(point.y or 0.0)}" for point in points) + "h0"
            for is_gap, points in segments
            if not is_gap
        )

    def build_whisker_path(self, series: ChartSeries) -> str:
        intervals = ((point.x, *point.interval) for point in series.points if point.interval)
        return "".join(f"M{self.scale_x(x)} {self.scale_y(low)}V{self.scale_y(high)}" for x, low, high in intervals)

    def layout_labels(self, labels: Sequence[tuple[float, str]], min_gap: float) -> list[tuple[float, str]]:
        """Return `labels` with x as a percentage. A label within `min_gap` of the previous visible one gets no text."""
        positioned_labels = []
        last = -math.inf
        for x, name in labels:
            positioned_labels.append((self.scale_x(x), name if self.scale_x(x) - last >= min_gap else ""))
            last = self.scale_x(x) if positioned_labels[-1][1] else last
        return positioned_labels


def scale_to_percent(value: float, limit: float) -> float:
    """Return the position of `value` on an axis from `-limit` to `limit`, as a percentage."""
    return round(50 + 50 * max(-1.0, min(1.0, value / limit)), 2)
