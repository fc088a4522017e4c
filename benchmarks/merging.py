"""Measure the CPU time and memory of merges and diffs, on both sides of the limits."""

import random
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from backout.compensations.files.merge import MAX_BYTES, merge
from backout.compensations.shared.alignment import MAX_LINES
from backout.compensations.shared.diffs import text_diff
from backout.model.errors import Conflict
from tests.support.edits import lock_file

ROUNDS = 2


def _mirrored(size, person=lambda text: text + b"\n"):
    before = lock_file(size)
    after = before.replace(b"registry.example", b"mirror.example")
    return before, after, person(after)


def _scrambled(lines, share):
    """Both sides give this share of the lines the content of another."""
    rng, texts = random.Random(1), [lines]
    for _ in range(2):
        texts.append([rng.choice(lines) if rng.random() < share else x for x in texts[-1]])
    return [b"".join(each) for each in texts]


def _alternating(count):
    numbers = range(count)
    steps = [b"%d%b\n" % (n, b"s" * (n % 4 == 0)) for n in numbers]
    persons = [b"p%d\n" % n if n % 4 == 2 else line for n, line in enumerate(steps)]
    return b"".join(b"%d\n" % n for n in numbers), b"".join(steps), b"".join(persons)


def _shuffled(count):
    rng, lines = random.Random(1), [b"line %d\n" % n for n in range(count)]
    return [b"".join(rng.sample(lines, count)) for _ in range(3)]


def _random_bits(count):
    return _scrambled(random.Random(2).choices([b"- true\n", b"- false\n"], k=count), 0.1)


def _relicensed(text):
    return text.replace(b'"MIT"', b'"ISC"')


CASES = {
    "One URL changed in 1,500 packages; a line appended": lambda: _mirrored(510_000),
    "The same in 13,000 packages": lambda: _mirrored(4_420_000),
    "The same; instead every licence changed": lambda: _mirrored(4_420_000, _relicensed),
    "The same, over the size limit": lambda: _mirrored(MAX_BYTES * 12 // 10),
    "Step and person each change every fourth line": lambda: _alternating(MAX_LINES),
    "The same, over the line limit": lambda: _alternating(MAX_LINES + 1),
    "Unique lines, shuffled twice": lambda: _shuffled(MAX_LINES),
    "Two kinds of line, a tenth changed twice; just within the alignment's limit": lambda: (
        _random_bits(7_000)
    ),
    "The same, over that limit": lambda: _random_bits(MAX_LINES),
    "Lock file with a tenth of its lines scrambled twice": lambda: _scrambled(
        lock_file(4 << 20).splitlines(keepends=True), 0.1
    ),
}


def _merge(before, after, now):
    try:
        merge(after, now, before)
    except Conflict:
        return "refused"
    return "merged"


def _memory_mb(field):
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) / 1000


def _measure(before, after, now):
    Path("/proc/self/clear_refs").write_text("5")
    held, began = _memory_mb("VmRSS"), time.process_time()
    result = _merge(before, after, now)
    merged, memory = time.process_time(), _memory_mb("VmHWM") - held
    text_diff("file", before.decode(), now.decode())
    return result, merged - began, memory, time.process_time() - merged


def main():
    print("| Case | MB | Lines | Result | Merge | Its memory | Diff |")
    print("|---|--:|--:|---|--:|--:|--:|")
    # A new process each time, so that no memory is there to be used again.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for work, make in CASES.items():
            texts = make()
            rounds = [pool.submit(_measure, *texts).result() for _ in range(ROUNDS)]
            result, merging, memory, diffing = map(max, zip(*rounds, strict=True))
            size, lines = len(texts[0]) / 1e6, texts[0].count(b"\n")
            print(
                f"| {work} | {size:.2f} | {lines:,} | {result} | {merging:.2f} s "
                f"| {memory:.0f} MB | {diffing:.2f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
