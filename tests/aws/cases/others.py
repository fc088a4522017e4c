import json

from tests.aws.cases.case import but, cases_for, op, tag
from tests.aws.world import ALARM, FUNCTION, TABLE, code, document
from tests.support.aws import ACCOUNT, REGION

CASES = []


def arn(service, resource):
    return f"arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}"


def changing(case, make, *given):
    """The call that `make` gives for a word, with a colleague's for another."""
    return case(make("new"), *given, drift=make("theirs"))


def tagging(
    case, about, *given, verbs=("TagResource", "UntagResource"), names=("Tags", "TagKeys"), form=tag
):
    def make(word):
        return op(verbs[0], **about, **{names[0]: form(word)})

    removal = op(verbs[1], **about, **{names[1]: ["team"]})
    return [changing(case, make, *given), case(removal, *given, make("old"), drift=make("theirs"))]


def as_map(word):
    return {"team": word}


case, queue = cases_for("sqs"), {"QueueUrl": "$queue"}
DELAY = op("SetQueueAttributes", **queue, Attributes={"DelaySeconds": "5"})
ALLOW = op("AddPermission", **queue, Label="a", AWSAccountIds=[ACCOUNT], Actions=["SendMessage"])
CASES += [
    case(op("CreateQueue", QueueName="fresh"), drift=but(DELAY, QueueUrl="$new")),
    case(op("DeleteQueue", **queue), DELAY, drift=op("CreateQueue", QueueName="jobs")),
    case(DELAY, drift=but(DELAY, Attributes={"DelaySeconds": "9"})),
    case(but(ALLOW, Label="b"), ALLOW),
    case(op("RemovePermission", **queue, Label="a"), ALLOW, but(ALLOW, Label="b")),
    *tagging(case, queue, verbs=("TagQueue", "UntagQueue"), form=as_map),
]

case, topic = cases_for("sns"), {"TopicArn": "$topic"}
TITLE = op("SetTopicAttributes", **topic, AttributeName="DisplayName", AttributeValue="new")
ALLOW = op("AddPermission", **topic, Label="a", AWSAccountId=[ACCOUNT], ActionName=["Publish"])
SUBSCRIBE = op("Subscribe", **topic, Protocol="sqs", Endpoint=arn("sqs", "other"))
RAW = op(
    "SetSubscriptionAttributes",
    SubscriptionArn="$subscription",
    AttributeName="RawMessageDelivery",
    AttributeValue="true",
)
CASES += [
    case(op("CreateTopic", Name="fresh"), drift=but(SUBSCRIBE, TopicArn="$new")),
    case(op("DeleteTopic", **topic), TITLE, SUBSCRIBE, drift=op("CreateTopic", Name="news")),
    case(TITLE, drift=but(TITLE, AttributeValue="theirs")),
    case(ALLOW),
    case(op("RemovePermission", **topic, Label="a"), ALLOW),
    case(SUBSCRIBE),
    case(op("Unsubscribe", SubscriptionArn="$subscription"), RAW),
    case(RAW, but(RAW, AttributeValue="false")),
    *tagging(case, {"ResourceArn": "$topic"}),
]


def item(word, name="1"):
    return {"id": {"S": name}, "_v": {"S": word}, "set": {"SS": ["b", "a"]}, "raw": {"B": b"\xff"}}


def put_item(word, name="1"):
    return op("PutItem", TableName="$table", Item=item(word, name))


def capacity(units):
    throughput = {"ReadCapacityUnits": units, "WriteCapacityUnits": units}
    return op(
        "UpdateTable",
        TableName="$table",
        BillingMode="PROVISIONED",
        ProvisionedThroughput=throughput,
    )


case, row = cases_for("dynamodb"), {"TableName": "$table", "Key": {"id": {"S": "1"}}}
CASES += [
    case(
        op("CreateTable", TableName="fresh", **TABLE),
        drift=but(put_item("theirs"), TableName="fresh"),
    ),
    case(capacity(5), capacity(2), drift=capacity(9)),
    case(op("UpdateTable", TableName="$table", DeletionProtectionEnabled=True), note="protection"),
    *tagging(case, {"ResourceArn": "$table_arn"}),
    changing(case, put_item, put_item("old")),
    case(put_item("new"), drift=put_item("theirs"), note="new"),
    case(
        op(
            "UpdateItem",
            **row,
            UpdateExpression="REMOVE #r",
            ExpressionAttributeNames={"#r": "raw"},
        ),
        put_item("old"),
    ),
    case(op("DeleteItem", **row), put_item("old"), drift=put_item("theirs")),
    case(
        op(
            "BatchWriteItem",
            RequestItems={
                "orders": [
                    {"PutRequest": {"Item": item("new", "2")}},
                    {"DeleteRequest": {"Key": row["Key"]}},
                ]
            },
        ),
        put_item("old"),
    ),
    case(
        op("TransactWriteItems", TransactItems=[{"Put": put_item("new", "2")[1]}, {"Delete": row}]),
        put_item("old"),
    ),
]

case, function = cases_for("lambda"), {"FunctionName": "$function"}
NEW = op("CreateFunction", FunctionName="resize", **FUNCTION, Code={"ZipFile": code("two")})
CODE = op("UpdateFunctionCode", **function, ZipFile=code("two"))
SETTINGS = op(
    "UpdateFunctionConfiguration", **function, Timeout=9, Environment={"Variables": {"A": "b"}}
)
ALLOW = op(
    "AddPermission",
    **function,
    StatementId="a",
    Action="lambda:InvokeFunction",
    Principal="sns.amazonaws.com",
    SourceArn=arn("sns", "news"),
)
CASES += [
    case(NEW, drift=but(SETTINGS, FunctionName="resize")),
    case(op("DeleteFunction", **function), SETTINGS, ALLOW, drift=NEW),
    case(CODE, drift=but(CODE, ZipFile=code("three"))),
    case(SETTINGS, drift=but(SETTINGS, Timeout=20)),
    case(but(ALLOW, StatementId="b"), ALLOW),
    case(op("RemovePermission", **function, StatementId="b"), ALLOW, but(ALLOW, StatementId="b")),
    *tagging(case, {"Resource": "$function"}, form=as_map),
]


def parameter(word, name="$parameter"):
    return op("PutParameter", Name=name, Value=word, Type="SecureString", Overwrite=True)


case = cases_for("ssm")
CASES += [
    changing(case, parameter),
    case(parameter("new", "/fresh"), drift=parameter("theirs", "/fresh"), note="new"),
    case(op("DeleteParameter", Name="$parameter"), drift=parameter("theirs")),
    case(op("DeleteParameters", Names=["$parameter", "/absent"])),
    *tagging(
        case,
        {"ResourceType": "Parameter", "ResourceId": "$parameter"},
        verbs=("AddTagsToResource", "RemoveTagsFromResource"),
    ),
]

case, secret = cases_for("secretsmanager"), {"SecretId": "$secret"}
NEW = op("CreateSecret", Name="db", SecretString="new")
SHARE = op("PutResourcePolicy", **secret, ResourcePolicy=document(Principal="*"))
CASES += [
    case(NEW, drift=op("PutSecretValue", SecretId="db", SecretString="theirs")),
    case(op("DeleteSecret", **secret)),
    case(op("DeleteSecret", **secret, ForceDeleteWithoutRecovery=True), drift=NEW, note="for-good"),
    case(op("RestoreSecret", **secret), op("DeleteSecret", **secret)),
    changing(case, lambda word: op("PutSecretValue", **secret, SecretString=word)),
    changing(
        case,
        lambda word: op("UpdateSecret", **secret, SecretString=word, Description=word),
        op("UpdateSecret", **secret, Description="old"),
    ),
    case(SHARE),
    case(op("DeleteResourcePolicy", **secret), SHARE),
    *tagging(case, secret),
]

case, group = cases_for("logs"), {"logGroupName": "$logs"}
RETAIN = op("PutRetentionPolicy", **group, retentionInDays=7)
NEW = op("CreateLogGroup", logGroupName="/app")
CASES += [
    case(NEW, but(NEW, logGroupName="/app/more"), drift=but(RETAIN, logGroupName="/app")),
    case(op("DeleteLogGroup", **group), RETAIN, drift=NEW),
    case(RETAIN, drift=but(RETAIN, retentionInDays=30)),
    case(op("DeleteRetentionPolicy", **group), RETAIN),
    *tagging(
        case,
        {"resourceArn": arn("logs", "log-group:/app")},
        RETAIN,
        names=("tags", "tagKeys"),
        form=as_map,
    ),
]

case = cases_for("cloudwatch")
RAISE = op("PutMetricAlarm", AlarmName="$alarm", **ALARM, Threshold=5)
CASES += [
    case(RAISE, drift=but(RAISE, Threshold=9)),
    case(but(RAISE, AlarmName="fresh"), note="new"),
    case(op("DeleteAlarms", AlarmNames=["$alarm"]), drift=RAISE),
    case(op("DisableAlarmActions", AlarmNames=["$alarm"])),
    case(op("EnableAlarmActions", AlarmNames=["$alarm"]), but(RAISE, ActionsEnabled=False)),
    *tagging(case, {"ResourceARN": arn("cloudwatch", "alarm:errors")}, RAISE),
]


def expiry(days):
    selection = {
        "tagStatus": "untagged",
        "countType": "sinceImagePushed",
        "countUnit": "days",
        "countNumber": days,
    }
    rule = {"rulePriority": 1, "selection": selection, "action": {"type": "expire"}}
    return op(
        "PutLifecyclePolicy",
        repositoryName="$repository",
        lifecyclePolicyText=json.dumps({"rules": [rule]}),
    )


case, repository = cases_for("ecr"), {"repositoryName": "$repository"}
FREEZE = op("PutImageTagMutability", **repository, imageTagMutability="IMMUTABLE")
SHARE = op("SetRepositoryPolicy", **repository, policyText=document("ecr:*", Principal="*"))
NEW = op("CreateRepository", repositoryName="app")
CASES += [
    case(NEW, drift=but(FREEZE, repositoryName="app")),
    case(op("DeleteRepository", **repository), FREEZE, expiry(3), drift=NEW),
    case(FREEZE),
    case(
        op(
            "PutImageScanningConfiguration",
            **repository,
            imageScanningConfiguration={"scanOnPush": True},
        )
    ),
    case(SHARE),
    case(op("DeleteRepositoryPolicy", **repository), SHARE),
    case(expiry(5), expiry(3), drift=expiry(9)),
    case(op("DeleteLifecyclePolicy", **repository), expiry(3)),
    *tagging(
        case, {"resourceArn": arn("ecr", "repository/app")}, FREEZE, names=("tags", "tagKeys")
    ),
]

case, rule = cases_for("events"), {"Name": "$rule"}
HOURLY = op("PutRule", **rule, ScheduleExpression="rate(1 hour)")
AIM = op("PutTargets", Rule="$rule", Targets=[{"Id": "a", "Arn": arn("sqs", "jobs")}])
CASES += [
    case(HOURLY, drift=but(HOURLY, ScheduleExpression="rate(2 hours)")),
    case(but(HOURLY, Name="fresh"), drift=but(AIM, Rule="fresh"), note="new"),
    case(op("DeleteRule", **rule), drift=HOURLY),
    case(op("DisableRule", **rule)),
    case(op("EnableRule", **rule), op("DisableRule", **rule)),
    case(AIM, drift=but(AIM, Targets=[{"Id": "a", "Arn": arn("sqs", "theirs")}])),
    case(op("RemoveTargets", Rule="$rule", Ids=["a"]), AIM),
    *tagging(case, {"ResourceARN": arn("events", "rule/nightly")}, HOURLY),
]
