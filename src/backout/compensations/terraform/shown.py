"""Reads a plan once. `show` starts every provider, and an undo makes the same plan twice."""

import hashlib
import re
import zipfile
from collections import deque
from pathlib import Path

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from backout.compensations.terraform.adapter import TerraformProgram
from backout.compensations.terraform.plan import TerraformPlan

_TIME = re.compile(rb"\d{4}-\d\d-\d\dT[\d:]{8}Z")
_latest: deque[tuple[str, TerraformPlan]] = deque(maxlen=4)


def read_once(program: TerraformProgram, file: Path) -> TerraformPlan:
    if not zipfile.is_zipfile(file):  # OpenTofu has encrypted it.
        return TerraformPlan.read(program, file)
    key = _fingerprint(file)
    if (known := dict(_latest.copy()).get(key)) is None:
        _latest.append((key, known := TerraformPlan.read(program, file)))
    return known


def _fingerprint(file: Path) -> str:
    """Of all that it holds, but the time when it was made and the order of its changes."""
    with zipfile.ZipFile(file) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    plan = UnknownFieldSet(Empty.FromString(parts.pop("tfplan")))
    fields = [
        repr((field.field_number, field.data))
        for field in (plan[at] for at in range(len(plan)))
        if not (isinstance(field.data, bytes) and _TIME.fullmatch(field.data))
    ]
    return hashlib.sha256(repr((sorted(fields), sorted(parts.items()))).encode()).hexdigest()
