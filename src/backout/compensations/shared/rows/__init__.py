"""Rows of any database: what a step changed, and how to take that back beside later writes."""

from backout.compensations.shared.rows.composing import compose
from backout.compensations.shared.rows.conversions import with_conversions
from backout.compensations.shared.rows.differences import difference, needs_all_rows
from backout.compensations.shared.rows.effects import effects, nothing_to_do, restoring
from backout.compensations.shared.rows.live import Earlier, ForeignKey, Live, UniqueKey
from backout.compensations.shared.rows.merging import Merged, Mode, merge, mode_for
from backout.compensations.shared.rows.migrations import is_ledger
from backout.compensations.shared.rows.pages import Write, pairs, writes
from backout.compensations.shared.rows.tables import Column, Pair, Row, Table, TableChange, Value
from backout.compensations.shared.rows.text import counts, diff_text

__all__ = [
    "Column",
    "Earlier",
    "ForeignKey",
    "Live",
    "Merged",
    "Mode",
    "Pair",
    "Row",
    "Table",
    "TableChange",
    "UniqueKey",
    "Value",
    "Write",
    "compose",
    "counts",
    "diff_text",
    "difference",
    "effects",
    "is_ledger",
    "merge",
    "mode_for",
    "needs_all_rows",
    "nothing_to_do",
    "pairs",
    "restoring",
    "with_conversions",
    "writes",
]
