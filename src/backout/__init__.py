"""Per-step undo for what AI agents do to files and infrastructure.

Names load on first use, since shims and hooks import this package before every step.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from backout.client.api import Client, connect
    from backout.client.rollback import Rollback
    from backout.client.sync import SyncClient, SyncRollback, SyncTask, connect_sync
    from backout.client.task import Result, Task
    from backout.compensations.custom import Action
    from backout.compensations.saga import SagaAction
    from backout.model.change import Change
    from backout.model.errors import BackoutError, BadInput, Refused, StepFailed, StepNotRun
    from backout.model.ledger import Ledger, Step
    from backout.model.rollback import RollbackState

_MODULES = {
    "client.api": ("Client", "connect"),
    "client.rollback": ("Rollback",),
    "client.sync": ("SyncClient", "SyncRollback", "SyncTask", "connect_sync"),
    "client.task": ("Result", "Task"),
    "compensations.custom": ("Action",),
    "compensations.saga": ("SagaAction",),
    "model.change": ("Change",),
    "model.errors": ("BackoutError", "BadInput", "Refused", "StepFailed", "StepNotRun"),
    "model.ledger": ("Ledger", "Step"),
    "model.rollback": ("RollbackState",),
}
__all__ = [
    "Action",
    "BackoutError",
    "BadInput",
    "Change",
    "Client",
    "Ledger",
    "Refused",
    "Result",
    "Rollback",
    "RollbackState",
    "SagaAction",
    "Step",
    "StepFailed",
    "StepNotRun",
    "SyncClient",
    "SyncRollback",
    "SyncTask",
    "Task",
    "connect",
    "connect_sync",
]


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"backout.{module}"), name)
    raise AttributeError(f"module 'backout' has no attribute {name!r}")
