"""A rollback goes straight back, breaks nothing that stays, and says what is left."""

import json

import pytest

from backout import connect_sync
from tests.aws.conftest import moto, world  # noqa: F401
from tests.aws.world import document, trust
from tests.support.aws import ACCOUNT
from tests.support.isolation import eventually

ROLE = f"arn:aws:iam::{ACCOUNT}:role/fresh"


@pytest.fixture
def step(in_process, world, use_environment):  # noqa: F811
    """Makes one AWS call as a step of a new task."""
    in_process.env |= world.moto.env
    use_environment(in_process.env)
    with connect_sync() as client:
        task = client.start()

        def make(call, /, **params):
            return task.aws(*call.split(), world.fill(params)).response

        make.task, make.world = task, world
        yield make


def by_item(state):
    return {item["item"]: item for item in state["items"] if item["selected"]}


def results(state):
    return {number: item["result"] for number, item in by_item(state).items()}


def remaining(state):
    return {each["item"]: each["why"] for each in state["remaining"]["changes"]}


def set_mode(step, *values):
    for value in values:
        step("ssm PutParameter", Name="/mode", Value=value, Type="String", Overwrite=True)


def modes(step):
    found = step.world.outside("ssm GetParameterHistory", Name="/mode")["Parameters"]
    return [each["Value"] for each in found]


def give_the_function_a_new_role(step):
    """Steps 1 to 3. The policy comes last, so it would be the first to go."""
    step.world.fill("$function")
    step("iam CreateRole", RoleName="fresh", AssumeRolePolicyDocument=trust())
    step("lambda UpdateFunctionConfiguration", FunctionName="resize", Role=ROLE)
    step("iam PutRolePolicy", RoleName="fresh", PolicyName="work", PolicyDocument=document())


def role_is_whole(step):
    return step.world.outside("iam ListRolePolicies", RoleName="fresh")["PolicyNames"] == ["work"]


def roles(step):
    return [each["RoleName"] for each in step.world.outside("iam ListRoles")["Roles"]]


def test_a_chain_goes_back_in_one_write_and_so_does_its_redo(backout, step):
    step.world.outside("ssm PutParameter", Name="/mode", Value="good", Type="String")
    set_mode(step, "BAD", "worse", "better")

    plan = backout("rollback", "all").stdout
    assert "Changes back 1 thing." in plan and "(with 2.1, 1.1)" in plan
    assert "Value: [redacted]" in plan and "better" not in plan
    report = backout.rollback("all")
    assert results(report) == {"3.1": "ok", "2.1": "ok", "1.1": "ok"}
    assert modes(step)[4:] == ["good"]
    assert "is still changed.\n" in backout("show", report["rollback"]).stdout

    redone = backout.rollback("--item", str(report["step"]))
    assert remaining(redone) == dict.fromkeys(["1.1", "2.1", "3.1"], "not selected")
    backout.rollback("all")
    assert modes(step)[4:] == ["good", "better", "good"]


def test_a_chain_with_a_conflict_is_left_whole_until_one_of_it_is_forced(backout, step):
    step.world.outside("ssm PutParameter", Name="/mode", Value="good", Type="String")
    set_mode(step, "BAD", "better")
    step.world.outside("ssm PutParameter", Name="/mode", Value="theirs", Overwrite=True)

    report = backout.rollback("all", expect=1)
    assert results(report) == {"2.1": "failed", "1.1": "failed"}
    assert remaining(report) == {"1.1": "not undone", "2.1": "not undone"}
    backout.rollback("all", "--force", "2.1")
    assert modes(step)[3:] == ["theirs", "good"]


def test_a_chain_moves_no_other_change_behind_an_older_one_that_has_no_undo(backout, step):
    (backout.home / "settings.toml").write_text("[files]\nmax_file_mb = 0.001\n")
    step.world.outside("ssm PutParameter", Name="/mode", Value="good", Type="String")
    set_mode(step, "BAD")
    for script in ("seq 1000 > notes", "echo one > notes", "echo two > notes"):
        backout.sh(script)
    set_mode(step, "worse")

    found = results(backout.rollback("all"))
    assert (found["4.1"], found["2.1"]) == ("ok", "skipped")
    assert (backout.workspace / "notes").read_text() == "one\n"


def test_a_keep_after_the_plan_stops_its_whole_chain(backout, step):
    set_mode(step, "first", "second")
    plan = backout.json("rollback", "all")
    backout("keep", "2")
    report = backout.json("confirm", plan["rollback"], "--plan", plan["plan"], expect=1)
    assert "2.1 was kept after the plan" in by_item(report)["1.1"]["detail"]
    assert modes(step) == ["first", "second"]


def test_what_uses_a_thing_goes_back_before_the_thing_or_its_parts(backout, step):
    give_the_function_a_new_role(step)
    start = len(step.world.moto.written)
    report = backout.rollback("all")
    assert list(results(report).items()) == [("3.1", "ok"), ("2.1", "ok"), ("1.1", "ok")]
    assert [each.split()[0] for each in step.world.moto.written[start:]] == [
        "lambda",
        "iam",
        "iam",
    ]


def test_a_kept_change_holds_back_the_role_that_it_names_and_its_policy(backout, step):
    give_the_function_a_new_role(step)
    backout("keep", "2")
    plan = backout("rollback", "all").stdout
    assert "held back: 2.1 (changed function resize" in " ".join(plan.split())

    report = backout.rollback("all", expect=1)
    assert results(report) == {"3.1": "skipped", "1.1": "skipped"}
    assert remaining(report) == {"1.1": "held back", "3.1": "held back", "2.1": "kept"}
    assert role_is_whole(step)

    backout.rollback("all", "--force", "1.1")
    assert roles(step) == ["app"]


def test_a_kept_change_keeps_its_queue_and_the_policy_that_lets_it_in(backout, step):
    url = step("sqs CreateQueue", QueueName="fresh")["QueueUrl"]
    allowed = document("sqs:*", Resource=f"arn:aws:sqs:us-east-1:{ACCOUNT}:fresh")
    step("iam PutRolePolicy", RoleName="$role", PolicyName="send", PolicyDocument=allowed)
    step(
        "lambda UpdateFunctionConfiguration",
        FunctionName="$function",
        Environment={"Variables": {"QUEUE": url}},
    )
    backout("keep", "3")
    assert results(backout.rollback("all", expect=1)) == {"2.1": "skipped", "1.1": "skipped"}
    assert step.world.outside("iam ListRolePolicies", RoleName="app")["PolicyNames"] == ["send"]


def test_a_change_whose_undo_fails_after_the_plan_holds_them_back_too(backout, step):
    give_the_function_a_new_role(step)
    plan = backout.json("rollback", "all")
    theirs = step.world.outside(
        "iam CreateRole", RoleName="theirs", AssumeRolePolicyDocument=trust()
    )
    step.world.outside(
        "lambda UpdateFunctionConfiguration", FunctionName="resize", Role=theirs["Role"]["Arn"]
    )
    report = backout.json("confirm", plan["rollback"], "--plan", plan["plan"], expect=1)
    assert results(report) == {"2.1": "failed", "3.1": "skipped", "1.1": "skipped"}
    assert role_is_whole(step)


def test_the_plan_names_a_live_user_even_if_it_is_selected(backout, step):
    give_the_function_a_new_role(step)
    plain = by_item(backout.json("rollback", "all"))["1.1"]["forecast"]
    forced = by_item(backout.json("rollback", "all", "--force", "1.1"))["1.1"]["forecast"]
    assert plain[0].startswith("it is used by function resize")
    assert forced[0] == "force overrides this: function resize uses it"


def test_the_plan_says_when_a_file_will_be_left_half_way_back(backout):
    backout.outside("printf 'a\\nb\\nc\\nd\\ne\\n' > f")
    backout.sh("sed -i 's/a/BAD/; s/e/BAD/' f")
    backout.outside("sed -i '1s/BAD/theirs/' f")
    backout.sh("sed -i s/BAD/fixed/ f")
    older = by_item(backout.json("rollback", "all"))["1.1"]
    assert older["forecast"][-1] == "2.1 is still undone, which leaves it as this step made it"


def test_force_does_not_cover_a_live_user_that_came_after_the_plan(backout, step):
    step.world.fill("$function")
    step("iam CreateRole", RoleName="fresh", AssumeRolePolicyDocument=trust())
    step("iam PutRolePolicy", RoleName="fresh", PolicyName="work", PolicyDocument=document())
    plan = backout.json("rollback", "all", "--force", "1.1")
    step.world.outside("lambda UpdateFunctionConfiguration", FunctionName="resize", Role=ROLE)
    report = backout.json("confirm", plan["rollback"], "--plan", plan["plan"], expect=1)
    assert "resize" in by_item(report)["1.1"]["detail"]
    assert role_is_whole(step)


def test_publishing_to_a_new_topic_does_not_hold_it(backout, step):
    topic = step("sns CreateTopic", Name="fresh")["TopicArn"]
    step("sns Publish", TopicArn=topic, Message="hello")
    assert remaining(backout.rollback("all")) == {"2.1": "irreversible"}
    assert step.world.outside("sns ListTopics")["Topics"] == []


def test_a_backup_is_left_and_is_held_once_it_is_the_only_copy(backout, step):
    volume = step("ec2 CreateVolume", Size=1, AvailabilityZone="us-east-1a")["VolumeId"]
    snapshot = step("ec2 CreateSnapshot", VolumeId=volume)["SnapshotId"]
    step("ec2 DeleteVolume", VolumeId=volume)
    report = backout.rollback("all")
    assert (results(report)["1.1"], remaining(report)["2.1"]) == ("ok", "backup")
    report = backout.rollback("--item", "2.1", expect=1)
    assert "is the backup from before 3.1" in by_item(report)["2.1"]["detail"]
    assert step.world.outside("ec2 DescribeSnapshots", SnapshotIds=[snapshot])["Snapshots"]


def test_cancel_interrupts_a_wait_and_a_later_rollback_finishes(backout, step):
    step.world.fill("$queue")
    step("sqs DeleteQueue", QueueUrl="$queue")
    step.world.moto.behave(settling=600)
    plan = backout.json("rollback", "all")
    name = plan["rollback"]
    waiting = backout.spawn("confirm", name, "--plan", plan["plan"], "--json")
    try:
        eventually(lambda: "waiting" in backout.json("show", name)["doing"], "the wait to show")
        backout("cancel", name, "--by", "ana")
        report = json.loads(waiting.communicate(timeout=60)[0])
    finally:
        waiting.kill()
    assert (waiting.returncode, report["phase"], report["detail"]) == (
        1,
        "done",
        "cancelled by ana",
    )
    assert by_item(report)["1.1"]["result"] in ("skipped", "in_doubt")
    assert "QueueUrls" not in step.world.outside("sqs ListQueues")

    step.world.moto.behave()
    assert results(backout.rollback("all")) == {"1.1": "ok"}


def test_cancel_leaves_the_items_that_had_not_begun(backout, step):
    step("iam CreateRole", RoleName="fresh", AssumeRolePolicyDocument=trust())
    step("sqs SetQueueAttributes", QueueUrl="$queue", Attributes={"DelaySeconds": "5"})
    step.world.moto.behave(late_seconds=600)
    plan = backout.json("rollback", "all")
    name = plan["rollback"]
    confirm = json.dumps({"plan": plan["plan"], "by": "ana"})
    backout.temporal("workflow", "signal", "-w", name, "--name", "confirm", "--input", confirm)
    eventually(lambda: "waiting" in backout.json("show", name)["doing"], "the wait to show")
    backout.temporal("workflow", "signal", "-w", name, "--name", "cancel")

    report = backout.json("show", name, "--wait", expect=1)
    assert results(report) == {"2.1": "in_doubt", "1.1": "skipped"}
    assert report["counts"]["cancelled"] == 1
    assert roles(step) == ["fresh"]


def test_show_answers_while_a_plan_waits_for_its_service(backout, step):
    set_mode(step, "first")
    name = backout.json("rollback")["rollback"]
    with step.world.moto.stopped():
        backout.temporal(
            "workflow", "signal", "-w", name, "--name", "select", "--input", '{"items": ["1"]}'
        )
        shown = backout.json("show", name)
        assert (shown["phase"], shown["busy"]) == ("selecting", True)
    eventually(lambda: backout.json("show", name)["plan"], "the plan")


def test_a_manual_change_to_a_new_thing_does_not_hold_it(backout, step):
    zone = step("route53 CreateHostedZone", Name="example.test", CallerReference="1")["HostedZone"]
    record = {
        "Name": "a.example.test",
        "Type": "A",
        "TTL": 60,
        "ResourceRecords": [{"Value": "192.0.2.1"}],
    }
    batch = {"Changes": [{"Action": "CREATE", "ResourceRecordSet": record}]}
    step("route53 ChangeResourceRecordSets", HostedZoneId=zone["Id"], ChangeBatch=batch)
    assert remaining(backout.rollback("all")) == {"2.1": "on a thing that is gone"}
    assert step.world.outside("route53 ListHostedZones")["HostedZones"] == []


def test_a_manual_change_holds_nothing_once_an_earlier_rollback_deleted_its_thing(backout, step):
    step("s3 CreateBucket", Bucket="site")
    step("s3 CreateBucket", Bucket="site-logs")
    step("s3 PutBucketAcl", Bucket="site-logs", ACL="log-delivery-write")
    logging = {"LoggingEnabled": {"TargetBucket": "site-logs", "TargetPrefix": "logs/"}}
    step("s3 PutBucketLogging", Bucket="site", BucketLoggingStatus=logging)
    assert by_item(backout.rollback("--item", "2", expect=1))["2.1"]["held_by"]

    assert remaining(backout.rollback("--item", "1"))["4.1"] == "on a thing that is gone"
    for each in step.world.outside("s3 ListObjectsV2", Bucket="site-logs").get("Contents", []):
        step.world.outside("s3 DeleteObject", Bucket="site-logs", Key=each["Key"])
    assert results(backout.rollback("--item", "2")) == {"2.1": "ok"}
    assert step.world.outside("s3 ListBuckets")["Buckets"] == []
