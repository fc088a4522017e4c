"""The background worker, as `start_worker` runs it."""

import gc
import os
import sys
from contextlib import suppress
from pathlib import Path

from backout.local.home import find_home
from backout.worker.edition import edition


def main() -> None:
    loaded = edition()  # First, so that an upgrade during the imports is noticed too.
    gc.disable()  # Searching the imports for cycles would take a quarter of the start.
    from backout.model.errors import BackoutError
    from backout.worker.main import Options, serve
    from backout.worker.storage import SECRETS

    gc.freeze()
    gc.enable()
    try:
        upgraded = serve(Path(find_home()), Options(edition=loaded))
    except BackoutError as error:
        print(str(error).replace("\n", " "), file=sys.stderr)
        sys.exit(error.exit_code)
    if upgraded and edition():
        with suppress(OSError):  # Its Python is gone. The next command starts a worker.
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | SECRETS)


if __name__ == "__main__":
    main()
