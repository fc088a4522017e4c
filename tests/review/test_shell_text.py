import random
import subprocess
import sys

import pytest

from backout.compensations.manual.review import gate_for, review
from backout.local.shell_syntax import MAX_STEPS
from backout.local.shell_text import only_reads, parse


def commands(text):
    return [command.words for command in parse(text).commands if command.words]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a 1 | b && c || d; e & f\ng", "a 1|b|c|d|e|f|g"),
        ("a \\\n  1 # b", "a 1"),
        ("X=1 Y=$(a) b >out 2>&1 <in 3", "a|b 3"),
        ('a "$(b "1")" `c`', 'b 1|c|a $(b "1") `c`'),
        ("a <(b) >(c)", "b|c|a <(b) >(c)"),
        ("a ${X:-$(b)}", "b|a ${X:-$(b)}"),
        ("kubectl apply -f - <<EOF\nx: $(a)\nEOF\nb", "kubectl apply -f -|a|b"),
        ("cat <<'EOF' > f; a\n$(no)\nnot EOF\nEOF\nb", "cat|a|b"),
        ("cat <<-A <<B\n\tno\n\tA\nno\nB\nc", "cat|c"),
        ("a \"$(cat <<'EOF'\nit's )\nEOF\n)\"; b", "cat|a $(cat <<'EOF'\nit's )\nEOF\n)|b"),
        ("bash -c 'a; sh -c \"b 1\"'", "a|b 1"),
        ("bash -lc a", "bash -lc a|a"),
        ("bash <<EOF\na\nEOF", "bash|a"),
        ("echo a 1 | sh", "echo a 1|sh|a 1"),
        ("eval 'a 1'", "eval a 1|a 1"),
        ("sudo -u app env -i X=1 timeout -s KILL 5 nice -n 3 a 1", "a 1"),
        ("time a | xargs -n 1 -I {} b {}", "a|b {}"),
        ("uv run --with x a; npx -y b", "a|b"),
        ("command -v a", "command -v a"),
        (r"find . -exec a {} \; -print", "find . -exec a {} ; -print|a {}"),
        ("if a; then b; elif ! c; then d; else e; fi", "a|b|c|d|e"),
        ("for x in 1 $(a); do b; done; while c; do d; done", "a|b|c|d"),
        ("for ((i = 0; i < 3; i++)); do a $((i << 1)); done", "a $((i << 1))"),
        ("case $x in\n no|not) a;;\n (*) b;;\nesac; c", "a|b|c"),
        ("f() { a; }; function g { b; }; (c; (d))", "a|b|c|d"),
        ("x=(no $(a)); [[ 1 < 2 && -f x ]] && b", "a|[[ 1 < 2 && -f x ]]|b"),
        ("a 'b; c' d\\;e #f", "a b; c d;e"),
    ],
)
def test_every_simple_command_is_found(text, expected):
    assert "|".join(" ".join(words) for words in commands(text)) == expected


READS = [
    "ls -la; cat a | grep -n x | head -5",
    "cd sub && rg x 2>/dev/null || true",
    "find . -name '*.py' -type f | xargs wc -l",
    "git status --short; git -C . --no-pager log -3; git diff HEAD >&2; git branch -a",
    "sed -n '1,20p;/x/p' a",
    "sed 's/x/y/g' a | sort -u | uniq -c",
    'for f in a b; do echo "$f $(wc -l < "$f")"; done',
    "LC_ALL=C bash -c 'cat a'",
    "cat <<EOF\n$(pwd)\nEOF",
    "[[ -f a && 1 < 2 ]] && /bin/cat a",
]
WRITES = [
    *(f"echo x {how} f" for how in (">", ">>", ">|", "&>", ">&", "2>", "<>", "{fd}>")),
    *(f"cat {inner}" for inner in ("$(rm a)", "`rm a`", "<(rm a)", '"${x:-$(rm a)}"')),
    *(f"find . {how}" for how in ("-delete", "-exec rm {} +", "-fprint f", "$X", "-{delete,ls}")),
    *(f"sed {how} a" for how in ("-i s/x/y/", "-n 'w f'", "s/x/y/wf", "-n 1e", "-n p -i", "-f s")),
    *(f"git {how}" for how in ("commit", "diff --output=f", "branch x", "stash", "-c a=b log")),
    *("echo $${x:-|rm a;#}", "echo $[1<<E]\nrm a"),
    *("> f", "{ ls; } > f", "(ls) > f", "for x in 1; do ls; done > f", "ls | tee f", "./ls"),
    *("sort -o f a", "sort -uo f a", "uniq a f", "rg --pre x y", "echo -delete | xargs find ."),
    *("PATH=. ls", "GIT_EXTERNAL_DIFF=x git diff", "time -o f ls", "nohup ls", "env -S 'rm a'"),
    *("cat <<EOF\n$(rm a)\nEOF", "ls() { rm a; }; ls", "$X", 'bash -c "ls $X"', "bash s.sh"),
    *("echo 'open", "echo $(ls", "ls &", "for PATH in .; do ls; done", "printf -v PATH .", "awk 1"),
    *("cat <<EOF\nEO\\\nF\nrm a\nEOF", "echo $((rm a) )", "ls;; rm a", "/tmp/env ls"),
]


@pytest.mark.parametrize("text", READS)
def test_reads_are_recognised(text):
    assert only_reads(text)


@pytest.mark.parametrize("text", WRITES)
def test_what_might_write_is_not_called_a_read(text):
    assert not only_reads(text)


PIECES = [
    *(" ", " ", " ", "\n", ";", ";;", "&&", "|", "(", ")", "{ ", "; }", "'", '"', "\\", "`", "#"),
    *("$(", "${x:-", "}", "$((", "))", "<(", "<<E", "<<'E'", "\nE\n", "<<<", ">", "2>", "$'", "$"),
    *("if ", "; then ", "; fi", "case x in ", "x) ", " esac", "for x in ", "; do ", "; done"),
    *("[[ ", " ]]", "x=", "bash -c ", "ls ", "echo ", "cat ", "echo ", "touch f", "; touch f"),
]
PROGRAMS = (
    "git push -C commit : curl -X -d http:// ssh -p rsync h: psql -c pip install -m python sudo "
    "env -i aws s3 rm kubectl gcloud systemctl service stop crontab -u mail npm run prisma db "
    "rclone gh api yarn global cd find -exec xargs eval su http wget sqlite3 '' = - -- \0 \udc80 &"
)


def test_no_text_makes_the_reader_raise():
    rng = random.Random(1)
    words = [f"{word} " for word in PROGRAMS.split(" ")]
    found = 0
    for number in range(8000):
        text = "".join(rng.choices(words + PIECES * (number % 2), k=rng.randint(1, 14)))
        assert all(commands(text)), text
        items = review(text, "/", ())
        found += bool(items)
        assert items or not gate_for(text), text
        assert all(item.model_dump_json() for item in items)
    assert found > 300


def test_what_is_called_a_read_changes_nothing_in_bash(tmp_path, env):
    rng = random.Random(2)
    folder, tried = tmp_path / "empty", 0
    folder.mkdir()
    while tried < 400:
        text = "echo " + "".join(rng.choices(PIECES, k=rng.randint(2, 9)))
        if ("touch" in text or ">" in text) and only_reads(text):
            tried += 1
            subprocess.run(
                ["bash", "-c", text], cwd=folder, env=env, input=b"", capture_output=True
            )
            assert not list(folder.iterdir()), text


@pytest.mark.parametrize(
    "piece", ["$(", '"$(', "${x:-", "a;", "a &", "(", "((", "eval ", "'' ", "<<a ", "ssh h a;"]
)
def test_huge_or_deep_text_is_cut_short_and_listed(piece):
    text = piece * 200_000
    assert parse(text).steps < 2 * MAX_STEPS
    assert not only_reads(text)
    assert review(text, "/", ())[-1].label == "part of a command was not reviewed"


def test_a_command_after_a_huge_heredoc_is_still_found():
    text = "cat > f <<EOF\n" + "a line with $HOME in it\n" * 200_000 + "EOF\ngit push"
    assert commands(text) == [["cat"], ["git", "push"]]


def test_the_reader_imports_nothing_heavy():
    code = "import sys, backout.local.shell_text; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "backout.local.shell_text" in loaded
    assert not {"pydantic", "dataclasses", "temporalio"} & set(loaded.split())
