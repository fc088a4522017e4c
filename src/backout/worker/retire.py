"""Stops a home's worker, for `local`, which cannot tell one process from another."""

import sys
from pathlib import Path

from backout.connection.session import stop_services

if __name__ == "__main__":
    stop_services(Path(sys.argv[1]))
