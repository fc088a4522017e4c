"""Azure, through az."""

from backout.compensations.azure.cli import Az
from backout.compensations.shared.cloud.compensation import CreatedResource
from backout.compensations.shared.cloud.recorder import CloudRecorder

COMPENSATIONS = [CreatedResource(Az())]
RECORDERS = [CloudRecorder(Az())]
