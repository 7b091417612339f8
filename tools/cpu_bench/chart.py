"""Draws throughput against latency as an SVG, in colours that read on light and dark pages."""

import dataclasses
import html
import math
from collections.abc import Sequence
from statistics import median

from .command import PRECISIONS, Failure, Precision
from .runs import IK_LLAMA, LLAMA, QUIRE, Case, Run, Setup, by_case, grouped, pair_up

WIDTH, HEIGHT = 760, 458
LEFT, RIGHT, TOP, BOTTOM = 56, 730, 126, 406  # Of the plot.
GREY = "#7d8590"
COLOURS = {QUIRE: "#2f81f7", LLAMA: "#d9730d", IK_LLAMA: "#2da44e"}
DASHES = dict(zip(PRECISIONS, ["none", "7 4", "1 5", "none"], strict=True))


@dataclasses.dataclass
class Point:
    clients: int
    seconds: float
    tokens_per_second: float


@dataclasses.dataclass
class Curve:
    engine: str
    precision: Precision
    points: list[Point]

    @property
    def name(self) -> str:
        return f"{self.engine}, {self.precision.name if self.engine == QUIRE else self.precision.peer_name}"


def longest_sweep(runs: Sequence[Run]) -> tuple[Setup, list[Case]]:
    """The largest set of cases whose requests are alike, and which differ in their number of clients."""

    def client_counts(cases: list[Case]) -> int:
        return len({case.workload.clients for case in cases})

    sweeps = [
        (setup, cases)
        for setup, pairs in grouped(pair_up(runs), lambda pair: pair.quire.setup).items()
        for cases in grouped(
            by_case(pairs), lambda case: dataclasses.replace(case.workload, clients=1)
        ).values()
    ]
    setup, sweep = max(sweeps, key=lambda each: client_counts(each[1]))
    if client_counts(sweep) < 2:
        raise Failure(
            "a chart needs a sweep of the number of clients, such as --workloads 1,2,4,8,16x1:128/64"
        )
    return setup, sweep


def point_of(runs: Sequence[Run]) -> Point:
    seconds = median(run.timing.request_seconds for run in runs)
    return Point(runs[0].workload.clients, seconds, median(run.tokens_per_second for run in runs))


def curves_of(sweep: list[Case]) -> list[Curve]:
    """One for each precision and engine, through the figures of the report's main table."""
    curves = []
    for precision, cases in grouped(sweep, lambda case: case.precision).items():
        points: dict[str, list[Point]] = {QUIRE: []}
        for case in sorted(cases, key=lambda case: case.workload.clients):
            points[QUIRE].append(point_of([pair.quire for pair in case.with_faster_peer]))
            for peer, pairs in case.peers.items():
                points.setdefault(peer, []).append(point_of([pair.peer for pair in pairs]))
        curves += [Curve(engine, precision, some) for engine, some in points.items()]
    return curves


def ticks(largest: float) -> list[float]:
    """Up to seven round numbers from zero, of which the last is beyond `largest`."""
    power = 10.0 ** math.floor(math.log10(largest / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if 6 * power * factor > largest)
    return [step * index for index in range(int(largest / step) + 2)]


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{html.escape(content)}</text>'


def line(places: Sequence[tuple[float, float]], attributes: str) -> str:
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
    return f'<polyline points="{points}" fill="none" {attributes}/>'


def plot(curves: list[Curve]) -> list[str]:
    across = ticks(max(point.seconds for curve in curves for point in curve.points))
    up = ticks(max(point.tokens_per_second for curve in curves for point in curve.points))

    def place(seconds: float, rate: float) -> tuple[float, float]:
        return LEFT + (RIGHT - LEFT) * seconds / across[-1], BOTTOM - (BOTTOM - TOP) * rate / up[-1]

    parts = [
        text(place(seconds, 0)[0], BOTTOM + 20, f"{seconds:g}", 'text-anchor="middle"') for seconds in across
    ]
    for rate in up:
        y = place(0, rate)[1]
        parts.append(line([(LEFT, y), (RIGHT, y)], f'stroke="{GREY}" stroke-opacity="{0.25 if rate else 1}"'))
        parts.append(text(LEFT - 8, y + 4, f"{rate:g}", 'text-anchor="end"'))

    labelled: list[tuple[float, float]] = []
    # The legend has a row for each engine, and a column for each precision.
    rows = list(dict.fromkeys(curve.engine for curve in curves))
    columns = list(dict.fromkeys(curve.precision for curve in curves))
    for curve in curves:
        fill = f'fill="{COLOURS[curve.engine]}"'
        stroke = (
            f'stroke="{COLOURS[curve.engine]}" stroke-width="2" stroke-dasharray="{DASHES[curve.precision]}"'
        )
        x = RIGHT - 175.0 * (len(columns) - columns.index(curve.precision))
        y = 70.0 + 18 * rows.index(curve.engine)
        parts += [line([(x, y - 4), (x + 30, y - 4)], stroke), text(x + 38, y, curve.name, fill)]
        places = [place(point.seconds, point.tokens_per_second) for point in curve.points]
        parts.append(line(places, stroke))
        for point, (x, y) in zip(curve.points, places, strict=True):
            parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" {fill}/>')
            if all(math.dist((x, y), other) > 14 for other in labelled):  # Or the two would overlap.
                labelled.append((x, y))
                parts.append(
                    text(x - 4, y - 7, str(point.clients), f'{fill} font-size="11" text-anchor="end"')
                )
    return parts


def chart(runs: Sequence[Run]) -> str:
    setup, sweep = longest_sweep(runs)
    workload = sweep[0].workload
    title = f"{setup.model.rstrip('/').rpartition('/')[2]} on {setup.threads} CPU thread(s)"
    prompt_tokens = workload.shared_tokens + workload.own_tokens
    note = f"{prompt_tokens} tokens in and {workload.output_tokens} out. Labels count the clients."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {HEIGHT}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="13" stroke-linecap="round" fill="{GREY}">',
        f"<title>Throughput against latency: {html.escape(title)}</title>",
        text(16, 24, title, 'font-size="16" font-weight="bold"'),
        text(16, 44, note),
        text(16, TOP - 20, "Output tokens/s"),
        text((LEFT + RIGHT) / 2, HEIGHT - 10, "Median time for a request, s", 'text-anchor="middle"'),
        *plot(curves_of(sweep)),
        "</svg>\n",
    ]
    return "\n".join(parts)
