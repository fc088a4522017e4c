"""Google Cloud, through gcloud."""

from backout.compensations.gcloud.cli import Gcloud
from backout.compensations.shared.cloud.compensation import CreatedResource
from backout.compensations.shared.cloud.recorder import CloudRecorder

COMPENSATIONS = [CreatedResource(Gcloud())]
RECORDERS = [CloudRecorder(Gcloud())]
