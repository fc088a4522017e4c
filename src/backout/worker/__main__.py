"""The background worker, as `start_worker` runs it."""

import sys
from pathlib import Path

from backout.local.home import find_home
from backout.model.errors import BackoutError
from backout.worker.main import Options, serve

if __name__ == "__main__":
    try:
        serve(Path(find_home()), Options())
    except BackoutError as error:
        print(str(error).replace("\n", " "), file=sys.stderr)
        sys.exit(error.exit_code)
