"""An account to change with and without Backout, at the level of the recorder."""

import base64
import hashlib
import io
import json
import re
import subprocess
import sys
import zipfile
from dataclasses import replace

import jmespath
from botocore import xform_name

from backout.compensations.recorder import Call
from backout.compensations.registry import compensation_for, recorder_for
from backout.testing import record_call, scratch_context, undo_all
from tests.support.aws import ACCOUNT, REGION


def document(action="s3:GetObject", **more):
    statement = {"Effect": "Allow", "Action": action, "Resource": "*", **more}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def trust(service="lambda"):
    principal = {"Service": f"{service}.amazonaws.com"}
    statement = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def code(text):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr(zipfile.ZipInfo("app.py"), text)
    return archive.getvalue()


TABLE = {
    "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
    "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}],
    "BillingMode": "PAY_PER_REQUEST",
}
FUNCTION = {"Runtime": "python3.12", "Handler": "app.run", "Role": "$role_arn"}
ALARM = {
    "MetricName": "Errors",
    "Namespace": "Shop",
    "Statistic": "Sum",
    "Period": 60,
    "EvaluationPeriods": 1,
    "ComparisonOperator": "GreaterThanThreshold",
}
INSTANCE = {"ImageId": "ami-12345678", "MinCount": 1, "MaxCount": 1, "InstanceType": "t3.micro"}
TAGS = [{"Key": "team", "Value": "shop"}]

FIXTURES = {
    "vpc": ("ec2 CreateVpc", {"CidrBlock": "10.0.0.0/16"}, "Vpc.VpcId"),
    "subnet": (
        "ec2 CreateSubnet",
        {"VpcId": "$vpc", "CidrBlock": "10.0.1.0/24"},
        "Subnet.SubnetId",
    ),
    "group": (
        "ec2 CreateSecurityGroup",
        {"VpcId": "$vpc", "GroupName": "web", "Description": "web"},
        "GroupId",
    ),
    "gateway": ("ec2 CreateInternetGateway", {}, "InternetGateway.InternetGatewayId"),
    "nat": (
        "ec2 CreateNatGateway",
        {"SubnetId": "$subnet", "ConnectivityType": "private"},
        "NatGateway.NatGatewayId",
    ),
    "routes": ("ec2 CreateRouteTable", {"VpcId": "$vpc"}, "RouteTable.RouteTableId"),
    "associated": (
        "ec2 AssociateRouteTable",
        {"RouteTableId": "$routes", "SubnetId": "$subnet"},
        "AssociationId",
    ),
    "instance": (
        "ec2 RunInstances",
        {**INSTANCE, "SubnetId": "$subnet"},
        "Instances[0].InstanceId",
    ),
    "volume": ("ec2 CreateVolume", {"Size": 1, "AvailabilityZone": "us-east-1a"}, "VolumeId"),
    "snapshot": ("ec2 CreateSnapshot", {"VolumeId": "$volume"}, "SnapshotId"),
    "address": ("ec2 AllocateAddress", {"Domain": "vpc"}, "AllocationId"),
    "held": (
        "ec2 AssociateAddress",
        {"AllocationId": "$address", "InstanceId": "$instance"},
        "AssociationId",
    ),
    "bucket": ("s3 CreateBucket", {"Bucket": "logs"}, "'logs'"),
    "versioned": (
        "s3 PutBucketVersioning",
        {"Bucket": "$bucket", "VersioningConfiguration": {"Status": "Enabled"}},
        "'logs'",
    ),
    "role": ("iam CreateRole", {"RoleName": "app", "AssumeRolePolicyDocument": trust()}, "'app'"),
    "role_arn": ("iam GetRole", {"RoleName": "$role"}, "Role.Arn"),
    "user": ("iam CreateUser", {"UserName": "deploy"}, "'deploy'"),
    "team": ("iam CreateGroup", {"GroupName": "ops"}, "'ops'"),
    "profile": ("iam CreateInstanceProfile", {"InstanceProfileName": "web"}, "'web'"),
    "policy": (
        "iam CreatePolicy",
        {"PolicyName": "read", "PolicyDocument": document()},
        "Policy.Arn",
    ),
    "policy2": (
        "iam CreatePolicy",
        {"PolicyName": "list", "PolicyDocument": document("s3:ListBucket")},
        "Policy.Arn",
    ),
    "key": ("iam CreateAccessKey", {"UserName": "$user"}, "AccessKey.AccessKeyId"),
    "queue": ("sqs CreateQueue", {"QueueName": "jobs", "tags": {"team": "shop"}}, "QueueUrl"),
    "topic": ("sns CreateTopic", {"Name": "news", "Tags": TAGS}, "TopicArn"),
    "subscription": (
        "sns Subscribe",
        {
            "TopicArn": "$topic",
            "Protocol": "sqs",
            "Endpoint": f"arn:aws:sqs:{REGION}:{ACCOUNT}:jobs",
        },
        "SubscriptionArn",
    ),
    "table": ("dynamodb CreateTable", {"TableName": "orders", **TABLE}, "'orders'"),
    "table_arn": ("dynamodb DescribeTable", {"TableName": "$table"}, "Table.TableArn"),
    "function": (
        "lambda CreateFunction",
        {
            "FunctionName": "resize",
            **FUNCTION,
            "Code": {"ZipFile": code("one")},
            "Tags": {"team": "shop"},
        },
        "FunctionArn",
    ),
    "parameter": (
        "ssm PutParameter",
        {"Name": "/app/db", "Value": "old-value", "Type": "SecureString", "Tags": TAGS},
        "'/app/db'",
    ),
    "secret": (
        "secretsmanager CreateSecret",
        {"Name": "db", "SecretString": "old-value", "Tags": TAGS},
        "ARN",
    ),
    "logs": ("logs CreateLogGroup", {"logGroupName": "/app", "tags": {"team": "shop"}}, "'/app'"),
    "alarm": (
        "cloudwatch PutMetricAlarm",
        {"AlarmName": "errors", **ALARM, "Threshold": 1, "Tags": TAGS},
        "'errors'",
    ),
    "repository": ("ecr CreateRepository", {"repositoryName": "app", "tags": TAGS}, "'app'"),
    "rule": (
        "events PutRule",
        {"Name": "nightly", "ScheduleExpression": "rate(1 day)", "Tags": TAGS},
        "'nightly'",
    ),
    "stream": ("kinesis CreateStream", {"StreamName": "clicks", "ShardCount": 1}, "'clicks'"),
}
"""What `$name` stands for in parameters. Each is created, unrecorded, when first mentioned."""


class World:
    def __init__(self, moto, env, folder):
        self.moto, self.env, self.folder = moto, env, folder
        self.names, self.ledger = {}, []
        self.context = replace(scratch_context(folder, env), recorded=self._recorded)

    def _recorded(self, change_id):
        return [change for change in self.ledger if change.id == change_id]

    def fill(self, value):
        if isinstance(value, dict):
            return {name: self.fill(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self.fill(each) for each in value]
        if not (isinstance(value, str) and re.fullmatch(r"\$\w+", value)):
            return value
        name = value[1:]
        if name not in self.names:
            call, params, path = FIXTURES[name]
            self.names[name] = jmespath.search(path, self.outside(call, **params))
        return self.names[name]

    def outside(self, call, **params):
        """A call that Backout does not see: `outside("s3 CreateBucket", Bucket="logs")`."""
        service, operation = call.split()
        response = getattr(self.moto.client(service), xform_name(operation))(**self.fill(params))
        self.publish_code(call)
        return response

    def publish_code(self, call):
        """moto names a place for a function's code, but puts nothing there."""
        if call not in ("lambda CreateFunction", "lambda UpdateFunctionCode"):
            return

        functions, s3 = self.moto.client("lambda"), self.moto.client("s3")
        bucket = f"awslambda-{REGION}-tasks"
        s3.create_bucket(Bucket=bucket)
        by_digest = {
            base64.b64encode(hashlib.sha256(code(text)).digest()).decode(): code(text)
            for text in ("one", "two", "three")
        }
        for each in functions.list_functions()["Functions"]:
            name = functions.get_function(FunctionName=each["FunctionName"])["Code"]["Location"]
            body = by_digest[each["CodeSha256"]]
            s3.put_object(Bucket=bucket, Key=name.rpartition("/")[2], Body=body, ACL="public-read")

    def call_for(self, call, params, **step):
        service, operation = call.split()
        step = {"service": service, "operation": operation, "params": self.fill(params), **step}
        blank = Call(tool="aws-api", cwd=str(self.folder))
        return recorder_for("aws-api").call_for(step, blank, self.context)

    def record(self, call, run="whole", step=None, /, **params):
        """A recorded call. Returns its findings."""
        found = record_call(self.call_for(call, params, **step or {}), self.context, run)
        self.publish_code(call)
        self.ledger += found
        return found

    def gate(self, call, /, **params):
        """Why the call would wait for a person."""
        return recorder_for("aws-api").prepare(self.call_for(call, params), self.context).gate

    def plan(self, change, *selected, force=False):
        ids = frozenset(each.id for each in (change, *selected))
        context = replace(self.context, memo={}, selected=ids)
        return compensation_for(change.kind).check(change, context, force=force)

    def undo(self, changes=None, force=False):
        return undo_all(self.ledger if changes is None else changes, self.context, force=force)

    def paste(self, command, cli):
        """Run a manual command as a person would, with the real CLI."""
        tools = self.folder / "tools"
        tools.mkdir(exist_ok=True)
        # This store is not a home, so `backout cat` could not find it.
        (tools / "backout").write_text(
            _CAT.format(python=sys.executable, store=self.folder / "store")
        )
        (tools / "backout").chmod(0o755)
        env = {**self.env, "PATH": f"{tools}:{cli / 'bin'}:{self.env['PATH']}"}
        del env["AWS_ENDPOINT_URL"], env["AWS_DEFAULT_REGION"]
        done = subprocess.run(["bash", "-c", command], env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        return done.stdout


_CAT = """#!{python}
import pathlib, sys
from backout.store.blobs import Blobs
from backout.store.database import Database
sys.stdout.buffer.write(Blobs(Database(pathlib.Path("{store}"))).get(sys.argv[2]))
"""
