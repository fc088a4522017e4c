"""Per-step undo for what AI agents do to files and infrastructure.

Names load on first use, since shims and hooks import this package before every step.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from backout.client.api import Client, connect
    from backout.client.rollback import Rollback
    from backout.client.task import Result, Task
    from backout.model.change import Change
    from backout.model.errors import BackoutError, BadInput, Refused, StepFailed, StepNotRun
    from backout.model.ledger import Ledger, Step
    from backout.model.rollback import RollbackState

_MODULES = {
    "client.api": ("Client", "connect"),
    "client.rollback": ("Rollback",),
    "client.task": ("Result", "Task"),
    "model.change": ("Change",),
    "model.errors": ("BackoutError", "BadInput", "Refused", "StepFailed", "StepNotRun"),
    "model.ledger": ("Ledger", "Step"),
    "model.rollback": ("RollbackState",),
}
__all__ = [
    "BackoutError",
    "BadInput",
    "Change",
    "Client",
    "Ledger",
    "Refused",
    "Result",
    "Rollback",
    "RollbackState",
    "Step",
    "StepFailed",
    "StepNotRun",
    "Task",
    "connect",
]


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"backout.{module}"), name)
    raise AttributeError(f"module 'backout' has no attribute {name!r}")
