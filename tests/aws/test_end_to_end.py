"""The real `backout` command around the real CLIs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.aws.inventory import inventory
from tests.aws.world import document, trust
from tests.support.aws import ACCOUNT, KEY, SECRET
from tests.support.tools import need

OTHER = "222222222222"
BUILD = """
id() { aws "${@:2}" --query "$1" --output text; }
vpc=$(id Vpc.VpcId ec2 create-vpc --cidr-block 10.9.0.0/16)
subnet=$(id Subnet.SubnetId ec2 create-subnet --vpc-id $vpc --cidr-block 10.9.1.0/24)
group=$(id GroupId ec2 create-security-group --vpc-id $vpc --group-name new --description new)
aws ec2 run-instances --image-id ami-12345678 --subnet-id $subnet --security-group-ids $group
aws s3 mb s3://fresh
aws iam create-role --role-name fresh --assume-role-policy-document "$TRUST"
policy=$(id Policy.Arn iam create-policy --policy-name fresh --policy-document "$POLICY")
aws iam attach-role-policy --role-name fresh --policy-arn $policy
aws ssm put-parameter --name /app/db --value new-value --overwrite
echo new | aws s3 cp - s3://logs/report.txt
"""


@pytest.fixture
def agent(backout, world):
    return backout.using(need("aws2"), **world.moto.env)


def results(report):
    return {item["id"].split(":")[1]: item for item in report["items"] if item["selected"]}


def buckets(world):
    return [each["Name"] for each in world.outside("s3 ListBuckets")["Buckets"]]


@pytest.mark.parametrize("cli", [pytest.param("aws1", marks=pytest.mark.slow), "aws2"])
def test_a_script_is_rolled_back_to_the_earlier_inventory(backout, world, cli):
    agent = backout.using(need(cli), **world.moto.env, TRUST=trust(), POLICY=document())
    old_instance, _ = world.fill(["$instance", "$parameter"])
    world.outside("s3 PutObject", Bucket="$bucket", Key="report.txt", Body="old")
    before = inventory(world.moto, "ec2", "s3", "iam", "ssm")
    (agent.workspace / "build.sh").write_text(BUILD)

    agent("run", "--", "bash", "-e", "build.sh")
    assert all(inventory(world.moto, service) != {service: was} for service, was in before.items())
    report = agent.rollback("all")

    assert [item["result"] for item in report["items"]] == ["ok"] * 10, report
    assert inventory(world.moto, *before) == before
    assert old_instance not in json.dumps(report)
    history = agent.history_and_logs(report["rollback"])
    assert "aws:ssm-parameter" in history
    assert [word for word in (KEY, SECRET, "old-value", "new-value") if word in history] == []


@pytest.mark.slow
def test_creating_what_existed_leaves_it_there(agent, world):
    world.fill(["$bucket", "$queue", "$topic"])
    before = inventory(world.moto, "s3", "sqs", "sns")
    agent.sh(
        "aws s3 mb s3://logs; aws sqs create-queue --queue-name jobs; "
        "aws sns create-topic --name news; touch made"
    )
    assert [item["result"] for item in agent.rollback("all")["items"]] == ["ok"]
    assert inventory(world.moto, *before) == before


def test_bad_credentials_and_another_account_skip_only_the_aws_items(agent, world):
    agent.sh("aws s3 mb s3://fresh; touch made")
    with world.moto.checking_credentials():
        report = agent.rollback("all", expect=1)
    skipped = results(report)["s3-bucket"]
    assert skipped["result"] == "skipped" and "missing credentials" in skipped["detail"]
    assert not (agent.workspace / "made").exists()

    access, secret, token = world.moto.keys_of(OTHER)
    stranger = agent.using(
        AWS_ACCESS_KEY_ID=access, AWS_SECRET_ACCESS_KEY=secret, AWS_SESSION_TOKEN=token
    )
    skipped = results(stranger.rollback("all", expect=1))["s3-bucket"]
    assert skipped["result"] == "skipped"
    assert ACCOUNT in skipped["detail"] and OTHER in skipped["detail"]
    assert buckets(world) == ["fresh"]

    assert results(agent.rollback("all"))["s3-bucket"]["result"] == "ok"
    assert buckets(world) == []


@pytest.mark.slow
def test_two_profiles_in_one_task(backout, world):
    agent = backout.using(need("aws2"), AWS_ENDPOINT_URL=world.moto.url, AWS_REGION="us-east-1")
    Path(agent.env["AWS_CONFIG_FILE"]).write_text(
        f"[profile one]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
        f"[profile two]\nsource_profile = one\nrole_arn = arn:aws:iam::{OTHER}:role/admin\n"
    )
    agent.sh("for p in one two; do aws --profile $p iam create-user --user-name same; done")
    accounts = [world.moto.client("iam"), world.moto.client("iam", world.moto.keys_of(OTHER))]
    assert [len(iam.list_users()["Users"]) for iam in accounts] == [1, 1]
    backout.rollback("all")
    assert [iam.list_users()["Users"] for iam in accounts] == [[], []]


@pytest.mark.slow
def test_a_rejected_dry_run_and_a_dependency_each_fail_one_item(agent, world):
    world.names["vpc"] = agent.sh(
        "aws ec2 create-vpc --cidr-block 10.0.0.0/16 --query Vpc.VpcId --output text; "
        "aws ec2 run-instances --image-id ami-12345678 >&2; aws iam create-group --group-name g >&2"
    ).stdout.strip()
    world.fill("$subnet")
    allowed = document(["sts:*", "iam:*", "ec2:Describe*", "ec2:DeleteVpc"])
    world.outside("iam PutUserPolicy", UserName="$user", PolicyName="p", PolicyDocument=allowed)
    key = world.outside("iam CreateAccessKey", UserName="$user")["AccessKey"]
    limited = agent.using(
        AWS_ACCESS_KEY_ID=key["AccessKeyId"], AWS_SECRET_ACCESS_KEY=key["SecretAccessKey"]
    )

    with world.moto.checking_credentials():
        items = results(limited.rollback("all", expect=1))

    instance, vpc = items["ec2-instance"], items["ec2-vpc"]
    assert [each["result"] for each in (instance, vpc, items["iam-group"])] == [
        "failed",
        "failed",
        "ok",
    ]
    assert (
        "dry run was rejected" in instance["detail"] and "TerminateInstances" in instance["detail"]
    )
    assert "DependencyViolation" in vpc["detail"] and "has dependencies" in vpc["detail"]
    world.outside("ec2 DeleteSubnet", SubnetId="$subnet")
    agent.outside(f"{instance['manual_command']}\n{vpc['manual_command']}")
    left = inventory(world.moto, "ec2")["ec2"]
    assert "instances" not in left and len(left["vpcs"]) == 1


@pytest.mark.slow
def test_a_full_bucket_needs_force_and_a_sync_is_one_change(agent, world):
    agent.sh(
        "aws s3 mb s3://fresh; mkdir $HOME/site; cd $HOME/site; touch {1..30}; aws s3 sync . s3://fresh"
    )
    assert [change["label"] for change in agent.changes()] == [
        "created bucket fresh",
        "changed 30 objects in s3://fresh/: 30 created",
    ]
    world.outside("s3 PutObject", Bucket="fresh", Key="theirs.csv")
    items = results(agent.rollback("all", expect=1))
    assert (items["s3-objects"]["result"], items["s3-bucket"]["result"]) == ("ok", "failed")
    assert "would delete 1 object: theirs.csv" in items["s3-bucket"]["detail"]

    state = agent.json("rollback", "--item", "1.1", "--force", "1.1")
    assert "theirs.csv" in json.dumps(state)
    agent("confirm", state["rollback"], "--plan", state["plan"])
    assert buckets(world) == []


@pytest.mark.slow
def test_a_manual_command_that_holds_a_secret_runs_from_the_home(agent, world):
    world.fill("$parameter")
    agent.sh("aws ssm put-parameter --name /app/db --value ours --overwrite")
    world.outside("ssm PutParameter", Name="/app/db", Value="theirs", Overwrite=True)
    [item] = agent.rollback("all", expect=1)["items"]
    assert "old-value" not in json.dumps(item)
    tools = agent.using(Path(sys.executable).parents[1]).using(need("aws2"))
    copy = Path(tools.outside(item["manual_command"]).splitlines()[0].rpartition(" in ")[2])
    assert '"theirs"' in copy.read_text() and copy.stat().st_mode & 0o077 == 0
    found = world.outside("ssm GetParameter", Name="/app/db", WithDecryption=True)
    assert found["Parameter"]["Value"] == "old-value"


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "tables"), [("deny", ["orders"]), ("approve", [])])
def test_deleting_an_older_table_waits_for_a_person(agent, world, answer, tables):
    process = agent.spawn(
        "run", "--", "aws", "dynamodb", "delete-table", "--table-name", world.fill("$table")
    )
    try:
        step = agent.waiting_step()
        assert world.outside("dynamodb ListTables")["TableNames"] == ["orders"]
        agent(answer, step["step"])
        process.communicate()
    finally:
        process.kill()
    assert (process.returncode == 0) == (answer == "approve")
    assert world.outside("dynamodb ListTables")["TableNames"] == tables


@pytest.mark.slow
@pytest.mark.parametrize("cli", ["aws1", "aws2"])
def test_output_and_exit_codes_are_the_real_ones(backout, world, cli):
    agent = backout.using(need(cli), **world.moto.env)
    script = """
        aws s3api create-bucket --bucket fresh --output table; echo "exit $?"
        aws s3api list-buckets --query 'Buckets[].Name'; echo "exit $?"
        aws iam delete-role --role-name absent; echo "exit $?"
        aws s3api create-bucket; echo "exit $?"
    """
    real = agent.outside(f"set +e; {script}")
    world.moto.reset()
    assert agent("run", "--", "bash", "-c", script).stdout == real
    assert real.count("exit 0") == 2


def test_typed_steps_and_boto3(agent, world):
    (agent.workspace / "task.yaml").write_text(
        "steps:\n  - aws: {service: s3, operation: create-bucket, params: {Bucket: typed}}\n"
    )
    agent("submit", "task.yaml", "--wait")
    assert buckets(world) == ["typed"]
    agent.rollback("all")
    script = """
import asyncio, os, boto3, backout

async def main():
    s3 = boto3.client("s3")
    async with backout.connect() as client:
        task = await client.start(workspace=".")
        await task.aws("s3", "create_bucket", {"Bucket": "python"})
        async with task.step("upload"):
            s3.upload_file(os.__file__, "python", "os.py")

asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", script], env=agent.env, cwd=agent.workspace, check=True)
    labels = [change["label"] for change in agent.changes()]
    assert labels == ["created bucket python", "created object s3://python/os.py"]
    agent.rollback("all")
    assert buckets(world) == []
