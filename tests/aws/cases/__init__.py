"""One recorded call for each curated operation, with what must exist first and how a colleague
could change the same thing afterwards.

Besides `CASES`, a file may have `NOT_A_CASE`, `AGAIN` (second drifts), `READERS` (for the
inventory), `NO_SECOND_DRIFT` (kinds) and `UNDONE_ONCE` (cases that skip the rest of the contract).
"""

from importlib import import_module
from pkgutil import iter_modules

_FILES = [import_module(f"{__name__}.{each.name}") for each in iter_modules(__path__)]


def gathered(name):
    return [getattr(file, name) for file in _FILES if hasattr(file, name)]


CASES = [case for cases in gathered("CASES") for case in cases]
