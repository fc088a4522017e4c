"""Whose work a change probably was. The files are real, and only the step's length is given."""

import os
import subprocess
import time
from contextlib import ExitStack

import pytest

from backout.compensations.files.doubts import Circumstances, Doubts
from backout.compensations.files.findings import file_findings
from backout.compensations.files.index import WorkspaceIndex
from backout.model.settings import FileSettings
from backout.store.store import Store

PROJECT = r"""
mkdir -p src tests/__snapshots__ out
printf '%s\n' .env '*.log' out/ '*.o' '!keep.o' events.jsonl local.mk config.h 'bad\' > .gitignore
echo old | tee src/{a,b,c,d}.py README.md .env dev.log events.jsonl package-lock.json \
    tests/__snapshots__/a.snap tests/answers.json out/app.js local.mk config.h
echo '{"scripts": {"test": "jest", "check": "eslint --fix", "postinstall": "node hook.js"}}' \
    > package.json
echo 'fs.writeFileSync("src/d.py", "")' > hook.js
printf 'test:\n\tpytest\ncheck:\n\tblack src\nsrc/c.py: c.in\n\t./tool\n' > Makefile
echo 'train(epochs=3)' > slow.py
echo 'open("src/b.py", "w")' > stamp.py
echo 'for path in Path().rglob(pattern): pass' > sweep.py
ln -s src/a.py link
"""
SAVE = "echo saved > src/a.py"


@pytest.fixture
def judge(tmp_path):
    """Takes the command, what happened on disk while it ran, and for how many seconds."""
    (root := tmp_path.resolve() / "project").mkdir()
    (tmp_path / "home").mkdir()
    blobs, settings = Store(tmp_path / "home").blobs, FileSettings()
    index = WorkspaceIndex(str(root), blobs, lambda _: None)

    def sh(script):
        subprocess.run(["bash", "-ec", script], cwd=root, check=True, capture_output=True)

    def judged(command, happened, seconds, *, before=""):
        sh(PROJECT + before)
        index.mark("step", settings)
        began = time.time()
        sh(happened)
        found = file_findings(str(root), index.since("step", settings), {}, blobs)
        assert found
        doubts = Doubts(
            Circumstances(str(root), command, str(root), began, began + seconds), found, blobs
        )
        names = {each.id: os.path.relpath(each.data["path"], root) for each in found}
        folds = {names[each.id]: each.fold for each in doubts.folded() if each.fold}
        return {names[each] for each in doubts.reasons}, folds

    return judged


@pytest.mark.parametrize(
    "command",
    [
        "sleep 30",
        "sleep 30 && sed -i s/a/b/ README.md > out/x",
        "pytest --cov=src",
        "ruff format -q src/b.py tests && pytest",
        "cd src && python -m pytest -q a.py ../tests/test_format.py | tail -5",
        "uv run mypy src",
        "npm test",
        "npm install",
        "make test",
        "cargo build --release",
        "git push",
        "python slow.py",
    ],
)
def test_a_save_during_a_long_command_that_does_not_name_it(judge, command):
    output = "true" if command.startswith("sleep") else "echo built > out/app.js"
    assert judge(command, f"{SAVE}; {output}", 30)[0] == {"src/a.py"}


@pytest.mark.parametrize(
    ("command", "saved"),
    [
        ("make all; sleep 14", "README.md .env notes.txt local.mk data.json"),
        ("./check", "TODO .env local.mk"),
    ],
)
def test_new_and_ignored_files_that_are_saved_one_by_one(judge, command, saved):
    happened = f"for f in {saved}; do sleep 0.3; echo mine >> $f; echo $f > a.o; done"
    assert judge(command, happened, 30)[0] == {*saved.split()}


@pytest.mark.parametrize(
    ("command", "happened"),
    [
        *(
            (command, SAVE)
            for command in (
                "black .",
                "ruff format",
                "ruff format --config ruff.toml",
                "ruff check --fix",
                "npx prettier --write src",
                "cargo fmt",
                "go generate ./...",
                "python manage.py makemigrations",
                "git checkout main",
                "git stash pop",
                "git commit -m 'with hooks'",
                "npm run check",
                "npm test -- -u",
                "npm run test:update",
                "pytest --inline-snapshot=fix",
                "make check",
                "python sweep.py",
                "unheard-of .",
                "unheard-of src",
                "sleep 9; sed -i s/a/b/ src/*.py",
                "sleep 9; sed -i s/a/b/ $(cat list)",
                'for f in src/*; do echo x > "$f"; sleep 9; done',
                "cat list | xargs sed -i s/a/b/",
                "sleep 9; cd src; cp /elsewhere/* .",
                "sleep 9; echo saved > link",
                "sleep 9; cp -r /elsewhere/. ../project",
                "sleep 9; cd ~/project/src; touch a.py",
                "python - <<EOF\nopen('src/a.py', 'w')\nEOF",
            )
        ),
        ("python stamp.py", "echo new > src/b.py"),
        ("make", "echo new > src/c.py"),
        ("npm install", "echo new > src/d.py"),
        ("npm install left-pad", "echo new | tee package.json package-lock.json src/a.py"),
        ("npm run build", "echo '# Generated by a tool' > src/a.py"),
        ("pytest", "echo new | tee tests/__snapshots__/a.snap tests/answers.json"),
        ("pytest", "echo new | tee src/{a,b,c,d}.py"),
        ("pytest", "touch results.xml .coverage"),
        ("./setup .env", "echo more >> .env"),
        ("npm test; echo new > .env", "echo new > .env"),
        ("make", r"printf '\\0' > program; echo x | tee a.d out/notes.txt"),
        ("make", "echo new | tee config.h a.o"),
        ("python slow.py", "echo 1 > weights.csv"),
        ("npm test", "rm .env src/a.py dev.log"),
        ("./scaffolder", "mkdir app; touch app/main.py app/install.log"),
        ("sleep 9; sed -i.bak s/o/n/ src/a.py", "sed -i.bak s/o/n/ src/a.py"),
        ("echo more >> dev.log", "echo more >> dev.log"),
        ("touch desktop.ini", "touch desktop.ini"),
    ],
)
def test_a_long_commands_own_work_stays_ticked(judge, command, happened):
    assert judge(command, happened, 30)[0] == set()


@pytest.mark.parametrize(
    ("command", "happened", "doubted"),
    [
        ("pytest", SAVE, ""),
        ("npm test", "echo new > .env", ""),
        ("black .", "echo more | tee -a dev.log events.jsonl", "dev.log events.jsonl"),
        ("./serve --log dev.log &", "echo x > dev.log", "dev.log"),
        ("black src", "touch src/.DS_Store", "src/.DS_Store"),
        ("touch src/b.py", "echo rebuilt > out/app.js", "out/app.js"),
    ],
)
def test_a_short_command(judge, command, happened, doubted):
    assert judge(command, happened, 0.5)[0] == {*doubted.split()}


@pytest.mark.parametrize(
    ("happened", "doubted"),
    [
        (f"{SAVE}; echo new > src/.a.py.swp", "src/a.py src/.a.py.swp"),
        (f"{SAVE}; rm src/.a.py.swp", "src/a.py src/.a.py.swp"),
        (SAVE, ""),
    ],
)
def test_an_editor_that_saves_beside_a_formatter(judge, happened, doubted):
    happened += "; echo formatted > src/b.py"
    assert judge("black src", happened, 1, before="touch src/.a.py.swp")[0] == {*doubted.split()}


def test_a_file_that_another_process_holds_is_the_steps_only_if_named(judge, tmp_path):
    (root := tmp_path / "project").joinpath("data").mkdir()
    names = ("data/queue", "named", "server.log")
    with ExitStack() as held:
        for name in names:
            held.enter_context((root / name).open("a"))
        doubted, _ = judge("./run named > server.log", f"echo x | tee {' '.join(names)}", 0.5)
    assert doubted == {"data/queue", "server.log"}


def test_ignored_files_fold_but_no_secret_or_lone_delete_does(judge):
    made = "mkdir out/js own; touch out/js/a.js src/{a,b,keep}.o own/x; echo '*' > own/.gitignore"
    _, folds = judge("./build", f"{made}; echo new > .env; rm events.jsonl; {SAVE}", 1)
    assert folds == {
        **dict.fromkeys(("out/js", "out/js/a.js"), "out/"),
        **dict.fromkeys(("own", "own/x", "own/.gitignore"), "own/"),
        **dict.fromkeys(("src/a.o", "src/b.o"), "ignored files"),
    }
