"""What agents' hooks ask of the worker."""

from backout.worker.broker import Operation

AGENT_OPERATIONS: dict[str, Operation] = {}
