"""Taking turns, and what a row of the table holds."""

import asyncio
import math
import statistics
import time
from dataclasses import dataclass

PAUSE_SECONDS = 0.05
"""Before each sample, so that what one contender leaves running does not slow the next."""


@dataclass(frozen=True)
class Row:
    """With a baseline, `limit` bounds the ratio of the medians. Without, Backout's own median."""

    work: str
    ours: list[float]
    baseline: str = ""
    theirs: list[float] | None = None
    limit: float | None = None
    unit: str = "ms"

    @property
    def figure(self):
        return statistics.median(self.ours) / (statistics.median(self.theirs) if self.theirs else 1)

    @property
    def missed(self):
        return self.limit is not None and self.figure > self.limit


def p95(samples):
    """By nearest rank, so with under 20 samples it is the largest."""
    return sorted(samples)[math.ceil(0.95 * len(samples)) - 1]


async def timed(action):
    await asyncio.sleep(PAUSE_SECONDS)
    began = time.perf_counter()
    if asyncio.iscoroutine(result := action()):
        await result
    return (time.perf_counter() - began) * 1000


async def interleave(rounds, *contenders, warm_up=2):
    """Each contender's times. A contender takes the round's number, and goes first in turn."""
    samples = [[] for _ in contenders]
    for number in range(warm_up + rounds):
        for turn in range(len(contenders)):
            place = (number + turn) % len(contenders)
            samples[place].append(await timed(lambda: contenders[place](number)))  # noqa: B023
    return [each[warm_up:] for each in samples]


def less(samples, bare):
    """The overhead over a bare command."""
    return [each - statistics.median(bare) for each in samples]
