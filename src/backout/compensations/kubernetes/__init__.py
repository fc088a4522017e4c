"""Kubernetes objects: recorded around `kubectl`, undone through the API."""

from backout.compensations.kubernetes.recorder import KubectlRecorder
from backout.compensations.kubernetes.undo import CreatedObject, DeletedObject, UpdatedObject

COMPENSATIONS = [CreatedObject(), UpdatedObject(), DeletedObject()]
RECORDERS = [KubectlRecorder()]
