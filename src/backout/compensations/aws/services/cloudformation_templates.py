"""Which of a stack's resources hold data, and what another template would do to them.

An update that is not a change set has no preview, so the templates are compared here.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import yaml

from backout.compensations.aws.resource import Resource

RESOURCES: list[Resource] = []

NESTED = "AWS::CloudFormation::Stack"
_DATABASE = """AvailabilityZones DBClusterIdentifier DBSubnetGroupName KmsKeyId MasterUsername
    SnapshotIdentifier SourceDBClusterIdentifier StorageEncrypted GlobalClusterIdentifier"""
HOLDERS = {
    f"AWS::{name}": set(properties.split())
    for name, properties in {
        "Backup::BackupVault": "BackupVaultName EncryptionKeyArn",
        "Cassandra::Table": "KeyspaceName TableName PartitionKeyColumns ClusteringKeyColumns",
        "CloudFormation::Stack": "",
        "CodeCommit::Repository": "",
        "Cognito::UserPool": "",
        "DocDB::DBCluster": _DATABASE,
        "DynamoDB::GlobalTable": "TableName KeySchema LocalSecondaryIndexes",
        "DynamoDB::Table": """TableName KeySchema LocalSecondaryIndexes ImportSourceSpecification
            PrimaryKey""",
        "EC2::Instance": """AvailabilityZone BlockDeviceMappings CpuOptions HibernationOptions
            ImageId KeyName LaunchTemplate NetworkInterfaces PlacementGroupName PrivateIpAddress
            SecurityGroups SubnetId""",
        "EC2::Volume": "AvailabilityZone Encrypted KmsKeyId SnapshotId",
        "ECR::Repository": "RepositoryName EncryptionConfiguration",
        "EFS::FileSystem": "AvailabilityZoneName Encrypted KmsKeyId PerformanceMode",
        "EKS::Cluster": "Name RoleArn EncryptionConfig KubernetesNetworkConfig OutpostConfig",
        "ElastiCache::CacheCluster": """ClusterName Engine Port CacheSubnetGroupName NetworkType
            SnapshotArns SnapshotName""",
        "ElastiCache::ReplicationGroup": """ReplicationGroupId AtRestEncryptionEnabled KmsKeyId Port
            CacheSubnetGroupName DataTieringEnabled NetworkType PreferredCacheClusterAZs
            SnapshotArns SnapshotName""",
        "Elasticsearch::Domain": "DomainName ElasticsearchVersion EncryptionAtRestOptions",
        "FSx::FileSystem": "BackupId FileSystemType KmsKeyId SecurityGroupIds SubnetIds",
        "KMS::Key": "",
        "Kinesis::Stream": "Name",
        "Logs::LogGroup": "LogGroupName",
        "MSK::Cluster": "ClusterName",
        "MemoryDB::Cluster": "ClusterName KmsKeyId Port SubnetGroupName TLSEnabled",
        "Neptune::DBCluster": _DATABASE,
        "OpenSearchService::Domain": "DomainName EncryptionAtRestOptions",
        "RDS::DBCluster": f"{_DATABASE} DatabaseName Engine EngineMode PubliclyAccessible",
        "RDS::DBInstance": f"""{_DATABASE} DBInstanceIdentifier DBName DBSnapshotIdentifier Engine
            CharacterSetName SourceDBInstanceIdentifier Timezone""",
        "Redshift::Cluster": """ClusterIdentifier ClusterSubnetGroupName DBName MasterUsername
            SnapshotIdentifier""",
        "S3::Bucket": "BucketName BucketNamePrefix BucketNamespace",
        "SQS::Queue": "QueueName FifoQueue",
        "SecretsManager::Secret": "Name",
        "Timestream::Table": "DatabaseName TableName",
    }.items()
}
"""The types that hold data, and the properties whose change replaces one (AWS's schemas list them
as create-only)."""
_REPLACED_BY = HOLDERS | {
    "AWS::EC2::VPC": {"CidrBlock"},
    "AWS::EC2::Subnet": {"VpcId", "CidrBlock", "AvailabilityZone"},
    "AWS::EC2::SecurityGroup": {"VpcId", "GroupName", "GroupDescription"},
    "AWS::EC2::KeyPair": {"KeyName"},
    "AWS::IAM::Role": {"RoleName", "Path"},
    "AWS::RDS::DBSubnetGroup": {"DBSubnetGroupName"},
    "AWS::ElastiCache::SubnetGroup": {"CacheSubnetGroupName"},
}
"""A holder is also replaced when one of those properties names a resource that is."""
_SAM = {
    "AWS::Serverless::SimpleTable": "AWS::DynamoDB::Table",
    "AWS::Serverless::Application": NESTED,
}
_VARIABLE = re.compile(r"\$\{([\w:]+)[^}]*\}")


class _Loader(yaml.BaseLoader):
    """Every value is text, as it is to CloudFormation, and `!Ref x` is `{"Ref": "x"}`."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        value, name = super().construct_object(node, deep=True), node.tag[1:]
        if not node.tag.startswith("!"):
            return value
        return {name if name in ("Ref", "Condition") else f"Fn::{name}": value}


@dataclass(frozen=True)
class Definition:
    """What a stack is made from."""

    template: str
    values: dict[str, Any]
    """Of its parameters."""

    @cached_property
    def _parsed(self) -> Any:
        try:
            return json.loads(self.template)
        except ValueError:
            try:
                return yaml.load(self.template, _Loader)
            except yaml.YAMLError:
                return None

    def section(self, name: str) -> dict[str, Any]:
        return _mapping(_mapping(self._parsed).get(name))

    def resource(self, name: str) -> dict[str, Any]:
        """Empty if there is none, or its condition is known to be false."""
        found = _mapping(self.section("Resources").get(name))
        condition = self.evaluate({"Condition": found["Condition"]}) if "Condition" in found else ""
        return {} if condition == "false" else found

    def type_of(self, name: str) -> str:
        written = str(self.resource(name).get("Type"))
        return _SAM.get(written, written)

    def holders(self) -> Iterator[str]:
        return (name for name in self.section("Resources") if self.type_of(name) in HOLDERS)

    def retains(self, name: str, policy: str = "DeletionPolicy") -> bool:
        return self.evaluate(self.resource(name).get(policy)) in ("Retain", "RetainExceptOnCreate")

    def properties(self, name: str) -> dict[str, Any]:
        return _mapping(self.evaluate(self.resource(name).get("Properties")))

    def identity(self, name: str, within: tuple[str, ...] = ()) -> dict[str, Any]:
        """What cannot change unless the resource is replaced."""
        resource, fixed = self.resource(name), _REPLACED_BY.get(self.type_of(name), set())
        given = {n: v for n, v in _mapping(resource.get("Properties")).items() if n in fixed}
        return {"Type": self.type_of(name), **self.evaluate(given, (*within, name))}

    def generated(self) -> Any:
        """The loops and includes that stand for resources which only AWS can list."""
        entries = self.section("Resources").items()
        return self.evaluate([[name, v] for name, v in entries if name.startswith("Fn::")])

    def evaluate(self, value: Any, within: tuple[str, ...] = ()) -> Any:
        """The value as far as it can be known, and else a form that changes whenever it may."""
        if isinstance(value, list):
            found = (self.evaluate(each, within) for each in value)
            return [each for each in found if each is not None]
        if not isinstance(value, dict):
            return value if value is None or isinstance(value, str) else json.dumps(value)
        if len(value) == 1:
            [(name, given)] = value.items()
            if name in ("Ref", "Condition") or str(name).startswith("Fn::"):
                try:
                    return self._function(name, given, within)
                except (LookupError, TypeError, ValueError, AttributeError):
                    mappings = self.section("Mappings") if name == "Fn::FindInMap" else None
                    return {name: self.evaluate([given, mappings], within)}
        entries = {name: self.evaluate(each, within) for name, each in value.items()}
        return {name: each for name, each in entries.items() if each is not None}

    def _function(self, name: str, given: Any, within: tuple[str, ...]) -> Any:
        """Raises if the value cannot be known."""
        if name == "Ref":
            return self._named(given, within)
        if name == "Fn::GetAtt":
            path = given.split(".", 1) if isinstance(given, str) else given
            return [self._named(path[0], within), path[1]]
        if name == "Condition" and given not in within:
            return self.evaluate(self.section("Conditions")[given], (*within, given))
        if name == "Fn::If":
            test = self.evaluate({"Condition": given[0]}, within)
            if test not in ("true", "false"):
                return self.evaluate([test, *given[1:]], within)
            return self.evaluate(given[1 if test == "true" else 2], within)
        if name == "Fn::Sub":
            text, own = (given, {}) if isinstance(given, str) else given
            own = self.evaluate(own, within)

            def filled(found: re.Match[str]) -> str:
                value = own.get(found[1]) or self._named(found[1], within)
                return value if isinstance(value, str) else json.dumps(value, sort_keys=True)

            return _VARIABLE.sub(filled, text)
        words = self.evaluate(given, within)
        if name == "Fn::Join":
            return words[0].join(words[1])
        if name == "Fn::FindInMap":
            return self.evaluate(self.section("Mappings")[words[0]][words[1]][words[2]], within)
        if not all(isinstance(word, str) for word in words):
            raise ValueError(name)
        truths = [word == "true" for word in words]
        answers = {
            "Fn::Equals": len(set(words)) == 1,
            "Fn::Not": not any(truths),
            "Fn::And": all(truths),
            "Fn::Or": any(truths),
        }
        return json.dumps(answers[name])

    def _named(self, name: str, within: tuple[str, ...]) -> Any:
        if name == "AWS::NoValue":
            return None
        if name in self.values:
            return self.values[name]
        if name in self.section("Parameters"):
            return self.evaluate(_mapping(self.section("Parameters")[name]).get("Default", ""))
        known = name not in within and self.resource(name)
        return {name: self.identity(name, within) if known else None}


def fate(name: str, old: Definition, new: Definition | None) -> str | None:
    """What going from `old` to `new` does to the resource, unless it leaves it in place."""
    if not old.resource(name):
        stays = new and old.generated() == new.generated()
        return None if stays else "may delete"
    if new is None or not new.resource(name):
        return "retains" if old.retains(name) else "deletes"
    conditions = [
        each.evaluate({"Condition": each.resource(name).get("Condition")}) for each in (old, new)
    ]
    unsure = "Condition" in new.resource(name) and conditions[1] not in ("true", conditions[0])
    if unsure and not old.retains(name):
        return "may delete"
    if old.identity(name) == new.identity(name):
        return None
    kept = all(each.retains(name, "UpdateReplacePolicy") for each in (old, new))
    return "sets aside" if kept else "replaces"


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
