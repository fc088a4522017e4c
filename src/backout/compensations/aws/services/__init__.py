"""The curated rows, one file for each service. To add a resource, imitate its neighbour."""

from backout.compensations.aws.services import (
    cloudwatch,
    dynamodb,
    ec2,
    ec2_network,
    ecr,
    events,
    functions,
    iam,
    s3,
    s3_objects,
    secrets,
    sns,
    sqs,
    ssm,
)

RESOURCES = [
    *ec2.RESOURCES,
    *ec2_network.RESOURCES,
    *s3.RESOURCES,
    *s3_objects.RESOURCES,
    *iam.RESOURCES,
    *sqs.RESOURCES,
    *sns.RESOURCES,
    *dynamodb.RESOURCES,
    *functions.RESOURCES,
    *ssm.RESOURCES,
    *secrets.RESOURCES,
    *cloudwatch.RESOURCES,
    *ecr.RESOURCES,
    *events.RESOURCES,
]
