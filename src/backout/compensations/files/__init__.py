"""Files, links and folders."""

from backout.compensations.base import Compensation
from backout.compensations.files.undo import FileCompensation
from backout.compensations.recorder import Recorder

COMPENSATIONS: list[Compensation] = [FileCompensation()]
RECORDERS: list[Recorder] = []
