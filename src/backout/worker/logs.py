"""The worker's log: lines for people, or one JSON object a line. Neither shows a secret."""

import json
import logging
import os
from datetime import UTC, datetime
from typing import Any

from backout.model.text import one_line, redact
from backout.planning.safe.prose import safe_prose

events = logging.getLogger("backout.events")
"""A line for each step and each undo. A background worker leaves them to the ledger."""
_CHATTY = (
    *("botocore", "boto3", "urllib3", "kubernetes", "python_terraform"),
    # It warns of every attempt that a rollover cancels, and the engine logs real failures itself.
    "temporalio.activity",
)


def start_logging(*, as_json: bool, with_events: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    for library in _CHATTY:
        logging.getLogger(library).setLevel(logging.ERROR)
    events.setLevel(logging.INFO if with_events else logging.WARNING)


class _Formatter(logging.Formatter):
    """`extra={"facts": {...}}` adds fields."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = _message(record)
        facts: dict[str, Any] = dict(getattr(record, "facts", {}))
        if record.exc_info and (error := record.exc_info[1]):
            facts["error"] = _safe(f"{type(error).__name__}: {error}")
        if self.as_json:
            head = {"time": time, "level": record.levelname.lower(), "logger": record.name}
            return json.dumps({**head, "message": message, **facts})
        fields = "".join(f" {name}={json.dumps(value)}" for name, value in facts.items())
        return f"{time} {record.levelname} {one_line(message)}{fields}"


def _message(record: logging.LogRecord) -> str:
    """Backout's own wording stays. What fills it in, and a library's, may quote a command."""
    if not (record.name.startswith("backout") and isinstance(record.args, tuple)):
        return _safe(record.getMessage())
    wording, given = str(record.msg), record.args
    if not given:
        return wording
    return wording % tuple(a if isinstance(a, int | float) else _safe(str(a)) for a in given)


def _safe(text: str) -> str:
    return safe_prose(redact(text, os.environ))
