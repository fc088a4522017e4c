"""Where the arguments of well-known programs name things. A program with no row shows less."""

import re
from typing import NamedTuple

MANY = 1000


class Program(NamedTuple):
    """A subcommand's row adds to its program's options, and replaces the rest."""

    verbs: int = 0
    """How many operands are subcommands."""
    names: int = 0
    """How many operands after those are paths or the names of things."""
    named: str = ""
    """Options whose value is a path or a name."""
    flags: str = ""
    """Options with no value. `-*` stands for every option."""
    valued: str = ""
    """Options with exactly one value, which may be secret."""
    listing: bool = False
    """An option such as `--instance-ids` may have more names after its first."""
    script: str = ""
    """Options whose value is a shell script."""
    sql: str = ""
    runs: bool = False
    """What follows is another command."""
    opaque: bool = False
    """Even an operand that looks harmless may be a secret."""


NAMED = re.compile(
    r"--(?:[a-z-]+-)?(?:names?|identifier|arns?|region|zone|location|namespace|profile|project"
    r"|context|file|dir|directory|path|type|class|bucket|format|group|branch|host|port|version)"
    r"|--(?:[a-z-]*(?<!secret)(?<!access-key)(?<!session)-ids?|output|replicas|image|timeout|task)"
)
"""Options that name a thing in any program."""
FLAGS = re.compile(
    r"--(?:no-[a-z-]+|all|force|yes|quiet|silent|verbose|debug|recursive|global|dry-run|wait|help"
    r"|version|json|delete|upgrade|save-dev|dev|check|fix)"
)
ONE_DASH = re.compile(
    r"-(?:auto-approve|backend-config|chdir|destroy|input|json|lock|no-color|out|raw|reconfigure"
    r"|refresh|refresh-only|replace|state|target|upgrade|var|var-file|help|version|i?name|type|path"
    r"|delete|exec|maxdepth|mtime|print0?|race|run|count|pass|passin|passout|in|jar|[a-zA-Z\d])"
    r"|-[fsSLkvI]{2,5}|-[xvq]{2,4}"
)
"""Any other word with one dash may be an option with its value attached."""

_FILES = Program(names=MANY, flags="-*")
_INSTALLS = Program(
    names=MANY, flags="-y -g -D -U -q -qq -e --user --no-install-recommends", named="-r -c"
)
_CONTAINER = Program(
    names=1,
    flags="-d -i -t -it -ti -dit -T -P --rm --detach --init --privileged --interactive --tty",
    named="-p --publish -v --volume -w --workdir --network --restart --platform --entrypoint",
    valued="-e --env -u --user -l --label --mount --health-cmd",
    runs=True,
)
_KUBERNETES = "-n -o -c --kubeconfig --filename --container"

_ROWS: dict[str, Program] = {
    "rm|rmdir|mv|cp|mkdir|touch|ln|chmod|chown|chgrp|cat|ls|cd|pushd|tee|head|tail|wc|du|stat|diff"
    "|truncate|shred|unlink|source|.|tar|gzip|gunzip|sort|kill|sleep|seq|exit|which|umount"
    "|write|edit|remove|patch|mypy|black|eslint|prettier|tsc|gofmt": _FILES,
    "echo|printf|yes|expect|htpasswd|chpasswd|export|set|local|declare|readonly|[|[[|for"
    "|case|grep|rg|sed|awk|perl|jq|yq|openssl|base64": Program(opaque=True),
    "sh|bash|zsh|dash|ksh|su": Program(script="-c -ec -lc -ic -xc -euc", flags="-e -x -u -l"),
    "sudo|doas|env|time|nice|nohup|setsid|exec|command|xargs|watch|npx|bunx|uvx|if|then|else|elif"
    "|do|while|until|!|{|uv run|poetry run|pipenv run|bundle exec|npm exec|pnpm exec": Program(
        named="-u -n", flags="-E -H -S -i -y", runs=True
    ),
    "timeout": Program(names=1, named="-s -k", runs=True),
    "sshpass": Program(valued="-p", named="-f", flags="-e", runs=True),
    "ssh": Program(names=1, named="-i -p -l -J -F", valued="-o", flags="-t -T -A -n -q", runs=True),
    "scp|rsync": Program(names=MANY, named="-i -P --exclude", flags="-r -a -v -z -av -avz -az -n"),
    "find": Program(names=MANY, named="-name -iname -type -path -maxdepth -mtime", flags="-delete"),
    "make|just": Program(names=MANY, named="-C -f -j", flags="-s -k -B"),
    "python|python3": Program(named="-m", flags="-u -B"),
    "pytest": Program(names=MANY, named="-k -m -n", flags="-x -q -v -s -vv -xq"),
    "curl|wget": Program(named="-X --request --method -o -O -T", opaque=True),
    "psql|pg_dump|pg_restore": Program(
        named="-h -p -U -d -f --dbname --username", sql="-c --command", opaque=True
    ),
    "createdb|dropdb": Program(names=1, named="-h -p -U", flags="--if-exists"),
    "mysql|mariadb|mysqldump|mysqladmin": Program(
        named="-h -P -u -D --user --database", sql="-e --execute", opaque=True
    ),
    "redis-cli|valkey-cli": Program(named="-h -p -n", valued="-a --pass"),
    "git": Program(verbs=1, named="-C", valued="-c"),
    "git add|git rm|git mv|git restore|git checkout|git switch|git branch|git reset|git clean"
    "|git diff|git log|git show|git status|git init|git cherry-pick|git revert": _FILES,
    "git push|git pull|git fetch|git clone|git merge|git rebase|git remote|git worktree": Program(
        names=MANY, flags="-u -f -q -i --force-with-lease --tags --rebase", named="-b --depth"
    ),
    "git commit|git tag|git stash|git config": Program(names=1, flags="-a -q -d", valued="-m -am"),
    "gh|glab": Program(verbs=2, named="-R --repo"),
    "npm|pnpm|yarn|bun|pip|pip3|pipx|uv|poetry|cargo|go|gem|bundle|brew|apt|apt-get|dnf|yum|apk"
    "|conda|ruff|systemctl|jj|hg|svn|uv pip": Program(verbs=1, flags="-y -q"),
    "npm run|pnpm run|yarn run|bun run": Program(names=1),
    "npm i|npm install|npm uninstall|pnpm add|pnpm remove|yarn add|yarn remove|bun add|pip install"
    "|pip uninstall|pip3 install|pipx install|uv add|uv remove|uv pip install|poetry add|cargo add"
    "|cargo install|go get|go install|go test|go build|gem install|brew install|brew uninstall"
    "|apt install|apt remove|apt-get install|apt-get remove|dnf install|yum install|apk add"
    "|conda install|ruff check|ruff format|systemctl start|systemctl stop|systemctl restart"
    "|systemctl reload|systemctl enable|systemctl disable": _INSTALLS,
    "aws": Program(
        verbs=2,
        listing=True,
        opaque=True,
        named="--key --secret-id --role --queue-url --endpoint-url --cidr-block --engine --runtime",
    ),
    "aws s3": Program(verbs=1, names=2),
    "aws configure": Program(verbs=1),
    "aws configure set": Program(names=1),
    "gcloud|az": Program(verbs=2, named="-g -n --subscription --sku --account"),
    "kubectl|oc|kubernetes": Program(verbs=1, named=_KUBERNETES),
    "kubectl get|kubectl describe|kubectl delete|kubectl create|kubectl apply|kubectl replace"
    "|kubectl scale|kubectl rollout|kubectl expose|kubectl edit|kubectl label|kubectl annotate"
    "|kubectl set|kubectl patch|kubectl drain|kubectl cordon|kubectl uncordon|kubectl taint"
    "|kubectl logs|kubectl cp|kubernetes apply|kubernetes delete": Program(
        names=MANY, named="-f -k", valued="-p --patch --from-literal", flags="-A -R --overwrite"
    ),
    "kubectl create secret": Program(verbs=1, names=1, opaque=True),
    "kubectl create configmap|kubectl create cm|kubectl set env": Program(names=1),
    "kubectl exec|kubectl run": Program(names=1, flags="-i -t -it -ti --rm", runs=True),
    "kubectl config": Program(verbs=1, names=1),
    "helm": Program(verbs=1, named="-n -f --values --kubeconfig", valued="--set --set-string"),
    "helm install|helm upgrade|helm rollback|helm template": Program(
        names=2, flags="-i --install --atomic --create-namespace --reuse-values"
    ),
    "helm uninstall|helm repo": Program(names=3),
    "terraform|tofu": Program(
        verbs=1,
        named="-chdir -target -replace -out -var-file -state -input -lock",
        valued="-var -backend-config",
        flags="-auto-approve -destroy -no-color -json -upgrade",
    ),
    "terraform apply|terraform destroy|tofu apply|tofu destroy": Program(names=2),
    "terraform state|terraform workspace|tofu state|tofu workspace": Program(verbs=1, names=2),
    "terraform import|terraform taint|tofu import|tofu taint": Program(names=1),
    "docker|podman": Program(verbs=1),
    "docker run|docker create|docker exec|docker container run|docker compose run"
    "|docker compose exec|podman run|podman exec": _CONTAINER,
    "docker rm|docker rmi|docker start|docker stop|docker restart|docker kill|docker pull"
    "|docker push|docker tag|docker rename|docker logs|docker cp": _FILES,
    "docker build": Program(names=1, named="-t --tag -f --target", valued="--build-arg"),
    "docker volume|docker network|docker image|docker container|docker system": Program(
        verbs=1, names=1, flags="-f -a"
    ),
    "docker compose|docker-compose": Program(verbs=1, names=1, named="-f -p", flags="-d -v"),
    "backout": Program(verbs=1, names=MANY, named="--item --by"),
}
PROGRAMS = {name: row for names, row in _ROWS.items() for name in names.split("|")}
