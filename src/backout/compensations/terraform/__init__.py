"""Terraform and OpenTofu: one change for each resource address that an apply touched."""

from backout.compensations.terraform.bundle import DestroyCreated, RevertUpdated
from backout.compensations.terraform.move_back import MoveBack
from backout.compensations.terraform.outputs_back import OutputsBack
from backout.compensations.terraform.recorder import TerraformRecorder

COMPENSATIONS = [DestroyCreated(), RevertUpdated(), MoveBack(), OutputsBack()]
RECORDERS = [TerraformRecorder("terraform"), TerraformRecorder("tofu")]
