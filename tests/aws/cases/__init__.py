"""One recorded call for each curated operation, with what must exist first and how a colleague
could change the same thing afterwards."""

from tests.aws.cases import ec2, iam, others, s3

CASES = [*ec2.CASES, *s3.CASES, *iam.CASES, *others.CASES]
