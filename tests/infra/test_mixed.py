"""One task across files, Terraform, Helm, Kubernetes and AWS, driven from a Makefile."""

import json
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from tests.helm.chart import write_chart
from tests.support.aws import moto_server
from tests.support.kubernetes import control_plane
from tests.support.terraform import offline, resources
from tests.support.tools import need

pytestmark = pytest.mark.slow

MAKEFILE = """\
release:
\tsed -i s/1/2/ version.txt
\tterraform -chdir=infra apply -auto-approve
\thelm upgrade shop ./shop --set colour=blue,web=2
\tkubectl scale deployment web --replicas 5
\taws s3 cp version.txt s3://releases/current
"""
QUEUE = 'resource "terraform_data" "{}" {{}}\n'
BEFORE = {
    "terraform": ["terraform_data.old"],
    "helm": ("red", "shop:red"),
    "kubernetes": 1,
    "aws": b"1\n",
}
AFTER = {
    "terraform": ["terraform_data.new", "terraform_data.old"],
    "helm": ("blue", "shop:blue"),
    "kubernetes": 5,
    "aws": b"2\n",
}


@contextmanager
def released(backout):
    """Runs the release. Yields the product, the cluster, and a look at all four systems."""
    with control_plane() as plane, moto_server() as moto:
        backout = backout.using(plane.prefix, need("helm4"), need("aws2"), **moto.env)
        backout = replace(backout, env=offline(backout.env))
        Path(backout.env["KUBECONFIG"]).write_text(json.dumps(plane.config()))
        workspace, s3 = backout.workspace, moto.client("s3")
        write_chart(workspace / "shop")
        (workspace / "infra").mkdir()
        (workspace / "infra/main.tf").write_text(QUEUE.format("old"))
        (workspace / "version.txt").write_text("1\n")
        (workspace / "Makefile").write_text(MAKEFILE)
        s3.create_bucket(Bucket="releases")
        s3.put_object(Bucket="releases", Key="current", Body=b"1\n")
        backout.outside(
            "terraform -chdir=infra init; terraform -chdir=infra apply -auto-approve\n"
            "helm install shop ./shop --set web=1"
        )

        def look():
            web = plane.api("/apis/apps/v1/namespaces/default/deployments/web")["spec"]
            colour = plane.api("/api/v1/namespaces/default/configmaps/shop")["data"]["colour"]
            return {
                "terraform": sorted(resources(workspace / "infra/terraform.tfstate")),
                "helm": (colour, web["template"]["spec"]["containers"][0]["image"]),
                "kubernetes": web["replicas"],
                "aws": s3.get_object(Bucket="releases", Key="current")["Body"].read(),
            }

        assert look() == BEFORE
        backout.sh(f"echo '{QUEUE.format('new')}' > infra/new.tf")
        backout.sh("make release")
        assert look() == AFTER
        yield backout, plane, look
        assert (workspace / "version.txt").read_text() == "2\n"
        assert (workspace / "infra/new.tf").exists()


def results(report):
    chosen = (item for item in report["items"] if item["selected"])
    return {item["id"].partition(":")[0]: item["result"] for item in chosen}


def test_rollback_infra_restores_all_four_systems_and_leaves_the_files(backout):
    with released(backout) as (backout, _, look):
        report = backout.rollback("infra")
        assert results(report) == dict.fromkeys(BEFORE, "ok")
        (release,) = (item for item in report["items"] if item["id"].startswith("helm:"))
        assert "Data does not come back" in release["detail"]
        assert look() == BEFORE


def test_with_the_cluster_down_only_its_items_are_skipped(backout):
    on_cluster = ("helm", "kubernetes")
    with released(backout) as (backout, plane, look):
        with plane.down():
            report = backout.rollback("infra", expect=1)
        assert results(report) == dict.fromkeys(BEFORE, "ok") | dict.fromkeys(on_cluster, "skipped")
        assert look() == BEFORE | {name: AFTER[name] for name in on_cluster}
        assert results(backout.rollback("infra")) == dict.fromkeys(on_cluster, "ok")
        assert look() == BEFORE
