"""Terraform and OpenTofu: one change for each resource address that an apply touched."""

from backout.compensations.terraform.destroy import DestroyCreated
from backout.compensations.terraform.recorder import TerraformRecorder
from backout.compensations.terraform.revert import RevertUpdated

COMPENSATIONS = [DestroyCreated(), RevertUpdated()]
RECORDERS = [TerraformRecorder("terraform"), TerraformRecorder("tofu")]
