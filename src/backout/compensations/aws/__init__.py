"""AWS, recorded at the level of API calls. `services/` says what happens to each resource."""

from backout.compensations.aws.api_recorder import ApiRecorder
from backout.compensations.aws.cli_recorder import CliRecorder
from backout.compensations.aws.compensation import RowCompensation
from backout.compensations.aws.derived_compensation import DerivedCompensation
from backout.compensations.aws.manifest import ManifestCompensation
from backout.compensations.aws.request_recorder import RequestRecorder
from backout.compensations.aws.services import RESOURCES

COMPENSATIONS = [*map(RowCompensation, RESOURCES), ManifestCompensation(), DerivedCompensation()]
RECORDERS = [CliRecorder(), ApiRecorder(), RequestRecorder()]
