"""Helm releases: recorded from Helm's own storage, undone with Helm."""

from backout.compensations.helm.recorder import HelmRecorder
from backout.compensations.helm.undo import ReleaseCompensation

COMPENSATIONS = list(map(ReleaseCompensation, ("helm:install", "helm:upgrade", "helm:uninstall")))
RECORDERS = [HelmRecorder()]
