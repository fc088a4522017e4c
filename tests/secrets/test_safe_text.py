"""What the allow-list leaves of a text: no secret, and enough for an auditor."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backout.connection.boundary import for_history, whole
from backout.model.base import Payload
from backout.model.change import Change, Target
from backout.model.rollback import Item
from backout.model.text import quote, redact, safe_part, summarize
from backout.planning.safe.commands import safe_command
from backout.planning.safe.prose import safe_prose
from backout.store.store import Store
from tests.secrets.forms import FORMS, SECRETS, filled

SHOWN_WHOLE = """
rm -rf build dist
mv 'my notes.txt' ../archive/
git push --force origin main
git checkout -b fix/login
npm install -g left-pad && npm run build
cd web && sudo systemctl restart nginx | tee restart.log
python manage.py migrate
./scripts/release.sh --dry-run > $HOME/out.txt 2>&1
kubectl -n shop scale deployment/web --replicas=3
kubectl apply -f k8s/web.yaml
env KUBECONFIG=/etc/kube/prod kubectl delete secret db-login
helm upgrade --install web ./chart -n shop
terraform apply -auto-approve -target=aws_s3_bucket.logs
aws s3 cp report.txt s3://logs/2026/report.txt --profile prod
aws kms schedule-key-deletion --key-id 1234abcd-12ab-34cd --pending-window-in-days 7
aws secretsmanager delete-secret --secret-id prod/db
aws ec2 terminate-instances --instance-ids i-0a1b2c3d i-4e5f6a7b
kubectl -n shop create secret generic db-login --from-file=login.txt
docker run -d --name db -p 5432:5432 postgres:16
gcloud storage buckets create gs://logs --project=shop
az group delete -n shop-rg --yes
psql -h db.internal -d shop -c 'DROP TABLE orders'
redis-cli -h cache FLUSHALL
ssh deploy@web1 'systemctl restart app'
bash -c 'make clean; make -j 4 install'
mcp__tracker__create_issue
""".strip().splitlines()


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


@pytest.mark.parametrize("form", FORMS)
def test_no_secret_is_left_of_a_command_or_of_a_sentence_that_quotes_it(form):
    for secret in SECRETS:
        command = filled(form, secret)
        assert secret in command
        cut = [command[:length] + "…" for length in range(command.index(secret), len(command))]
        for text in (command, summarize(command), *cut):
            assert secret[:6] not in safe_command(text)
        for text in (f"{command}: it cannot be undone", f"Error: `{command}` failed"):
            assert secret[:6] not in safe_prose(text)


@pytest.mark.parametrize("password", ["password", "secret", "admin", "root", "test", "postgres"])
def test_the_commonest_passwords_are_no_common_words(password):
    assert safe_command(f"mytool {password}") == "mytool …"
    assert safe_prose(f"it refused {password}") == "it refused …"


@pytest.mark.parametrize("secret", ["zq800hunter", "Zq802Hx9Kp2w", "orange"])
@pytest.mark.parametrize(
    "mistyped",
    [
        "kubectl -n shop set env deploy/redis DB_PASSWORD {}",
        "kubectl create secret generic db --from-literal=password=correct {}",
        "kubectl create secret generic db --from-literal password {}",
        "kubectl create secret generic db --from-literal=password= {}",
        "kubectl create configmap db --from-literal=password=correct {}",
        "helm upgrade web ./chart --set auth.password=correct {}",
        "helm upgrade web --set auth.password {} ./chart",
        "docker run -e DB_PASSWORD {} postgres",
        "aws ssm put-parameter --name /app/db {}",
    ],
)
def test_a_secret_that_slipped_into_the_place_of_an_operand_is_left_out(mistyped, secret):
    assert secret not in safe_command(mistyped.format(secret))


@pytest.mark.parametrize("command", SHOWN_WHOLE)
def test_an_everyday_command_is_shown_whole(command):
    assert safe_command(command) == command


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("git commit -m 'Fix the login'", "git commit -m …"),
        ("sed -i s/a/b/ src/app.py", "sed -i … src/app.py"),
        ("echo DB=x >> .env", "echo DB=… >> .env"),
        ("curl -X DELETE https://api.shop.io/users/7", "curl -X DELETE https://api.shop.io/…"),
        ("docker run -e DB=x --name db postgres", "docker run -e DB=… --name db postgres"),
        ("psql -c 'DELETE FROM carts WHERE id = 1'", "psql -c 'DELETE FROM carts …'"),
        (
            "aws rds reset-db-parameter-group --parameters ParameterName=work_mem,ParameterValue=9",
            "aws rds reset-db-parameter-group --parameters ParameterName=work_mem,…",
        ),
    ],
)
def test_a_command_with_values_still_says_what_it_did(command, shown):
    assert safe_command(command) == shown


@pytest.mark.parametrize(
    "message",
    [
        'conflict: src/app.py changed since step 3 (line 14). Compare with "backout diff 3.2", '
        "or select it with --force 3.2.",
        "aws dynamodb delete-table orders: It deletes something that this task did not create, "
        "and Backout keeps no copy.",
        "it cannot be undone (sends the invoices)",
        "denied by sam",
        "The undo deletes, unseen, the values that it had before its current one, and any sharing.",
        'To go on anyway: "backout force-pass --task t1 --by sam --reason TEXT --key auto".',
        "An error occurred (AccessDenied) when calling the DeleteBucket operation",
        "PermissionError: [Errno 13] Permission denied: '/etc/hosts'",
    ],
)
def test_an_everyday_message_is_shown_whole(message):
    assert safe_prose(message) == message


@given(st.text(st.sampled_from([*"ab -=\"'\\$(){}<>|&;#`\n…/:@"]), max_size=40) | st.text())
def test_any_text_can_be_cut_down(text):
    for safe in (safe_command(text), safe_command(f"sudo git {text}"), safe_prose(text)):
        assert not {"⟦", "⟧"} & set(safe)


async def test_a_new_family_and_a_new_field_cannot_leak(store):
    said = "vaultctl unseal hunter2"

    class Novel(Payload):
        remark: str
        changes: tuple[Change, ...]

    change = Change(
        item="1.1",
        kind="vault:seal",
        id="vault:seal:eu-1",
        effect="update",
        label=f"ran {said} on eu-1",
        reverse=f"run {said} again",
        reversibility="lossy",
        notes=(f"it printed: {said}",),
        target=Target(label="https://me:hunter2@vault.io", source={"url": "me:hunter2@vault.io"}),
        manual_command=said,
    )
    given = Novel(remark=said, changes=(change,))
    sent = await for_history(store, given)
    assert "hunter2" not in sent.model_dump_json()
    assert safe_part(sent.changes[0].label) == "ran … on eu-1"
    assert whole(store, sent) == given


async def test_a_preview_stays_at_home_whatever_the_setting(store, tmp_path):
    fields = {"kind": "file", "id": "file:/w/a", "effect": "update", "reversibility": "exact"}
    item = Item(item="1.1", label="edited a", reverse="restore a", preview="-hunter2", **fields)
    (tmp_path / "settings.toml").write_text('[history]\ntext = "whole"\n')
    assert "hunter2" not in (await for_history(store, item)).model_dump_json()


async def test_a_reference_means_nothing_to_another_home(store, tmp_path):
    other = Store(tmp_path / "other")
    sent, theirs = [await for_history(each, "it refused hunter2") for each in (store, other)]
    assert sent != theirs
    assert whole(store, sent) == "it refused hunter2"
    assert whole(other, sent) == whole(None, sent) == "it refused …"


def test_a_quoted_argument_pastes_back_and_can_be_redacted():
    word = os.fsdecode(b"it's\n1\t\\ !x \x1b7 \xff \xc3\xa9 password=hunter2")
    printed = subprocess.check_output(["bash", "-c", f"printf %s {quote(word)}"])
    assert printed == os.fsencode(word)
    assert "password=[redacted]" in redact(quote(word))
    assert redact(quote("line one\nline two"), {"TLS_KEY": "line one\nline two"}) == "$'[redacted]'"
