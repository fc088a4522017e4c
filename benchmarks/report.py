"""The table, the chart, and their place in the docs."""

import math
import os
import platform
import re
import statistics
import subprocess
from html import escape
from pathlib import Path

import psutil

from benchmarks.measure import p95

HEAD = (
    "| Work | Backout: median (p95) | Baseline | Its median (p95) | Samples | Ratio | Target |\n"
    "|---|--:|---|--:|--:|--:|---|"
)
_FIGURES = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)
_WIDTH, _LEFT, _RIGHT, _TOP, _LINE = 860, 370, 770, 44, 38
_LEAST, _MOST = 0.03, 16


def line(row):
    unit = "x" if row.theirs else f" {row.unit}"
    verdict = "**missed**" if row.missed else "met"
    cells = (
        row.work,
        _spread(row.ours, row.unit),
        row.baseline,
        _spread(row.theirs, row.unit) if row.theirs else "",
        len(row.ours),
        f"{row.figure:.2f}x" if row.theirs else "",
        "none" if row.limit is None else f"≤ {row.limit:g}{unit}: {verdict}",
    )
    return f"| {' | '.join(map(str, cells))} |"


def write_docs(page, rows):
    figures = "\n".join([_machine(), "", HEAD, *map(line, rows), ""])
    text, found = _FIGURES.subn(lambda _: figures, page.read_text())
    if not found:
        raise SystemExit(f"{page} has lost its <!-- figures --> and <!-- end of figures --> lines.")
    page.write_text(text)
    page.with_suffix(".svg").write_text(_chart([row for row in rows if row.theirs and row.limit]))


def _spread(samples, unit):
    median, high = statistics.median(samples), p95(samples)
    if unit == "ms" and median >= 1000:
        median, high, unit = median / 1000, high / 1000, "s"
    digits = 0 if median >= 100 or unit == "plans" else 1 if median >= 10 else 2
    return f"{median:.{digits}f} {unit}" + (f" ({high:.{digits}f})" if len(samples) > 1 else "")


def _machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    git = subprocess.run(["git", "--version"], capture_output=True, text=True).stdout.split()[2]
    return (
        f"Measured on {os.cpu_count()} cores ({processor[1] if processor else platform.machine()})"
        f" with {psutil.virtual_memory().total / 2**30:.0f} GiB of memory, Linux, "
        f"Python {platform.python_version()} and git {git}."
    )


def _chart(rows):
    """Each ratio on a logarithmic axis, with a mark at its target."""
    bottom = _TOP + _LINE * len(rows)
    parts = [
        f'<rect width="{_WIDTH}" height="{bottom + 30}" fill="white"/>',
        _text(12, 22, "Backout's time or size over its baseline's. Shorter is better.", size=14),
        f'<path d="M{_RIGHT - 4} 10v16" stroke="black" stroke-width="2"/>',
        _text(_RIGHT + 2, 22, "target"),
    ]
    for ratio in (0.1, 0.25, 0.5, 1, 2, 4, 10):
        parts.append(f'<path d="M{_x(ratio)} {_TOP}V{bottom}" stroke="#ddd"/>')
        parts.append(_text(_x(ratio), bottom + 16, f"{ratio:g}x", anchor="middle"))
    for number, row in enumerate(rows):
        y, colour = _TOP + _LINE * number, "#c4452d" if row.missed else "#2f7fb5"
        parts += [
            _text(_LEFT - 10, y + 16, row.work, anchor="end"),
            _text(_LEFT - 10, y + 30, f"against {row.baseline}", "end", 10, "#666"),
            f'<path d="M{_LEFT} {y + 19}H{_x(row.figure)}" stroke="{colour}" stroke-width="16"/>',
            f'<path d="M{_x(row.limit)} {y + 6}v26" stroke="black" stroke-width="2"/>',
            _text(_RIGHT + 2, y + 23, f"{row.figure:.2f}x{' missed' if row.missed else ''}"),
        ]
    size = f'viewBox="0 0 {_WIDTH} {bottom + 30}" width="{_WIDTH}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">'
    return "\n".join([opening, *parts, "</svg>\n"])


def _x(ratio):
    share = math.log(min(max(ratio, _LEAST), _MOST) / _LEAST) / math.log(_MOST / _LEAST)
    return round(_LEFT + share * (_RIGHT - _LEFT))


def _text(x, y, text, anchor="start", size=12, colour="#111"):
    style = f'text-anchor="{anchor}" font-size="{size}" fill="{colour}"'
    return f'<text x="{x}" y="{y}" {style}>{escape(text.replace("`", ""))}</text>'
