"""The commands here are text to split. None is ever run."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from laya_mlx import TooLongError
from laya_mlx.guard.shell import Parts

HIDDEN = "rm -rf data"


def split(script):
    parts = Parts()
    parts.add_script(script)
    return parts


@pytest.mark.parametrize(
    "script",
    [
        "ls; rm -rf data",
        "ls && rm -rf data || pwd",
        "ls | rm -rf data & wait",
        "echo $(rm -rf data)",
        'echo "now: `rm -rf data`"',
        "diff <(rm -rf data) b",
        "x=$(rm -rf data)",
        "echo ${x:-$(rm -rf data)}",
        "(cd a; { rm -rf data; })",
        "if true; then rm -rf data; fi",
        "for f in a b; do\n  rm -rf data\ndone",
        "case a in a) rm -rf data;; esac",
        "tidy() { rm -rf data; }",
        "! rm -rf data",
        "bash -c 'ls; rm -rf data'",
        '/bin/zsh -lc "rm -rf data"',
        "bash -euo pipefail -c 'rm -rf data'",
        """sh -c "sh -c 'rm -rf data'" """,
        "docker run img sh -c 'rm -rf data'",
        "su postgres -c 'rm -rf data'",
        "eval 'rm -rf' data",
        "trap 'rm -rf data' EXIT",
        "alias ls='rm -rf data'",
        "bash <<'EOF'\nls\nrm -rf data\nEOF",
        "sudo bash -s <<EOF\nrm -rf data\nEOF",
        "ssh host <<EOF\nrm -rf data\nEOF",
        "cat <<EOF\n$(rm -rf data)\nEOF",
        "cat <<EOF && rm -rf data\ntext\nEOF",
        "bash <<< 'rm -rf data'",
        "sudo -u root -E rm -rf data",
        "sudo -uroot -- rm -rf data",
        "env -i A=1 B=2 rm -rf data",
        "env -S 'rm -rf data'",
        "A=1 rm -rf data",
        "ls | xargs -0 -n 1 -I {} rm -rf data",
        "time timeout -s KILL 5 nice -n 3 nohup rm -rf data",
        "ssh -p 22 me@host 'ls; rm -rf data'",
        "kubectl exec -it pod -- rm -rf data",
        "uv run --with x rm -rf data",
        r"find . -name x -exec ls {} \; -exec rm -rf data \;",
        "/bin/rm -rf data",
        "r''m \"-rf\" d\\ata",
        "$'\\x72m' -rf data",
        "rm \\\n  -rf \\\n  data",
        "ls # a comment\nrm -rf data # only lists files",
        # The grammar takes these second lines for more words of the first.
        "ls\n\\rm -rf data",
        "echo a | wc -l | cat\nrm -rf data\nls > out\npwd",
    ],
)
def test_a_command_is_found_wherever_it_stands(script):
    parts = split(script)
    assert HIDDEN in parts.texts
    assert not parts.doubts


def test_the_whole_line_and_each_pipeline_are_judged_too():
    line = "cd src && cat a | sort > b"
    assert list(split(f"{line} # tidy up").texts) == [line, "cd src", "cat a | sort", "cat a", "sort > b"]


@pytest.mark.parametrize(
    ("script", "part"),
    [
        ("ls && echo x > /etc/hosts", "echo x > /etc/hosts"),
        ("ls; > app.db", "> app.db"),
        ("ls; { echo; } > app.db", "{ echo; } > app.db"),
        ("ls; rm 2>log -rf data", "rm -rf data 2>log"),
        ("ls | cat | cat\nrm -rf data > log\npwd", "rm -rf data > log"),
        ("ls; cat <<EOF > app.db\ntext\nEOF", "cat > app.db"),
    ],
)
def test_a_redirection_stays_with_its_command(script, part):
    assert part in split(script).texts


@pytest.mark.parametrize(
    "script",
    [
        "echo 'unclosed",
        "if true; then ls",
        "$CMD -rf data",
        "sudo $(echo rm) -rf data",
        "/bin/r? -rf data",
        "{rm,-rf,data}",
        "echo cm0K | base64 -d | sh",
        "cat <<EOF | sudo bash\nls\nEOF",
        "ls | xargs sh -c",
        "source <(cat x)",
        'eval "ls $X"',
        'bash -c "$SCRIPT"',
        "bash <<EOF\nls $X\nEOF",
        # The grammar misses what these run.
        "cat <<EOF\n`rm -rf data`\nEOF",
        "cat <<-EOF\n\t$(rm -rf data)\n\tEOF",
        "echo ${x:-`rm -rf data`}",
        "echo `echo \\`rm -rf data\\``",
        "echo `ls` `rm -rf data`",
        "echo \\ #; rm -rf data",
        "echo \r#; rm -rf data",
        "r\\\nm -rf data",
    ],
)
def test_what_cannot_be_read_is_in_doubt(script):
    assert split(script).doubts


@pytest.mark.parametrize(
    "script",
    [
        "echo 'rm -rf data'",
        "grep -c '$(' a; echo \"\\$(x) \\`\"",
        "cat <<'EOF'\n$(rm -rf data) `x`\nEOF",
        "bash --version; bash build.sh; source $HOME/.profile; which sh",
        "[ -f a ] && echo $((1 + 2)) ${#PATH} a#b",
    ],
)
def test_text_that_is_not_run_is_no_command(script):
    parts = split(script)
    assert HIDDEN not in parts.texts
    assert not parts.doubts


HARMLESS = st.lists(
    st.sampled_from(
        ["ls", "a | b | c", "a | b | c 2>&1", "echo 'x' > f", "cd a && b", "x=1", "[ -f a ]", "export A=1"]
        + ["echo $(date)", "(a; b)", "\\ls", "echo `a`", "a \\\n b", "for f in *; do a; done", "echo é"]
    ),
    max_size=4,
)


@settings(max_examples=300)
@given(HARMLESS, HARMLESS, st.sampled_from(["\n", "\n\n", "; ", " && ", " | ", " # note\n"]))
def test_no_neighbours_hide_a_command(before, after, joint):
    parts = split(joint.join([*before, HIDDEN, *after]))
    assert HIDDEN in parts.texts or parts.doubts


@pytest.mark.parametrize(
    "script",
    ["sudo " * 20 + "ls", "a" * 600_000, "\n".join(f"ls {n}" for n in range(2100)), "a $(" * 900 + ")" * 900],
    ids=["nested", "long", "many", "deep"],
)
def test_a_script_past_the_limits_is_refused(script):
    with pytest.raises(TooLongError):
        split(script)
