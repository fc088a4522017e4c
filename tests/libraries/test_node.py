"""Node's real AWS SDK."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.aws import SECRET
from tests.support.tools import need

IMPORTS = {
    "job.cjs": 'const { S3 } = require("@aws-sdk/client-s3"), '
    '{ SNS } = require("@aws-sdk/client-sns");',
    "job.mjs": 'import { S3 } from "@aws-sdk/client-s3"; '
    'import { SNS } from "@aws-sdk/client-sns";',
}
WORK = """
(async () => {
  const s3 = new S3({ forcePathStyle: true }), sns = new SNS();
  await s3.createBucket({ Bucket: "reports" });
  for (const Key of ["a", "b"]) await s3.putObject({ Bucket: "reports", Key, Body: "hunter2" });
  await s3.listObjectsV2({ Bucket: "reports" });
  await s3.deleteBucket({ Bucket: "reports" }).catch((error) => console.log(error.name));
  await s3.deleteObjects({ Bucket: "reports", Delete: { Objects: [{ Key: "a" }] } });
  await sns.listTopics({});
  console.log((await sns.createTopic({ Name: "news" })).TopicArn.split(":").pop());
  process.exit(0);
})();
"""
MOCKED = """
const server = require("http").createServer((_, answer) => answer.writeHead(204).end());
server.listen(0, "127.0.0.1", async () => {
  const endpoint = `http://127.0.0.1:${server.address().port}`;
  await new S3({ endpoint, forcePathStyle: true }).deleteBucket({ Bucket: "reports" });
  const handle = async () => ({ response: { statusCode: 204, headers: {} } });
  await new S3({ requestHandler: { handle } }).deleteBucket({ Bucket: "reports" });
  process.exit(0);
});
"""


@pytest.fixture
def node(backout, world):
    (backout.workspace / "node_modules").symlink_to(need("aws-node") / "lib/node_modules")
    prefix = Path(shutil.which("node")).parents[1]
    return backout.using(prefix, need("aws-node"), **world.moto.env, AWS_REGION="us-east-1")


@pytest.mark.parametrize("name", [*IMPORTS, "bundled"])
def test_writes_are_listed_once_and_reads_and_refusals_are_not(node, name):
    source = name if name in IMPORTS else "job.mjs"
    (node.workspace / source).write_text(IMPORTS[source] + WORK)
    if name == "bundled":
        node.outside("esbuild job.mjs --bundle --minify --platform=node > bundled")
    assert node("run", "--", "node", name).stdout == "BucketNotEmpty\nnews\n"
    assert [(each["label"], each["reversibility"]) for each in node.changes()] == [
        ("aws s3api create-bucket from Node", "manual"),
        ("aws s3api put-object from Node", "manual"),
        ("aws s3api delete-objects from Node", "irreversible"),
        ("aws sns create-topic from Node", "manual"),
    ]
    history = node.history_and_logs()
    assert "delete-objects" in history and SECRET not in history and "hunter2" not in history


def test_a_write_has_its_own_name_after_the_worker_has_called_s3_itself(node):
    calls = {"CreateBucket": {}, "PutObject": {"Key": "a", "Body": ""}}
    steps = [
        {"aws": {"service": "s3", "operation": name, "params": {"Bucket": "earlier", **params}}}
        for name, params in calls.items()
    ]
    (node.workspace / "task.json").write_text(json.dumps({"steps": steps}))
    node("submit", "task.json", "--wait")
    work = 'new S3({ forcePathStyle: true }).createBucket({ Bucket: "reports" });'
    node("run", "--", "node", "-e", IMPORTS["job.cjs"] + work)
    assert [each["label"] for each in node.changes()] == ["aws s3api create-bucket from Node"]


def test_a_mocked_write_is_not_listed(node):
    (node.workspace / "job.cjs").write_text(IMPORTS["job.cjs"] + MOCKED)
    node("run", "--", "node", "job.cjs")
    assert node.changes() == []
