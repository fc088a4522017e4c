"""Helm releases: recorded from Helm's own storage, undone with Helm."""

from backout.compensations.helm.recorder import HelmRecorder
from backout.compensations.helm.undo import Installed, Uninstalled, Upgraded

COMPENSATIONS = [Installed(), Upgraded(), Uninstalled()]
RECORDERS = [HelmRecorder()]
