"""A question from the command line and stdin, in real shells."""

import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT

ASK = "import sys; from edge.cli.piped import question; print(ascii(question(sys.argv[1:])))"


def asked(shell, line, folder):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHON": sys.executable, "ASK": ASK}
    command = [shell, "-c", line.replace("ask", '"$PYTHON" -c "$ASK"')]
    (folder / "lines").write_text("a\nb\n")
    return subprocess.run(
        command, env=environment, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_what_is_piped_in_comes_before_the_words(shell, tmp_path):
    lines = "ask Sum it; cat lines | ask; (sleep 0.3; cat lines) | ask Sum it;"
    lines += "ask Sum < lines; true | ask Sum; echo a | timeout 99 ask Sum;"
    lines += "echo b | flock lines ask Sum; true"
    expected = ["Sum it", "a\nb\n", "a\nb\n\nSum it", "a\nb\n\nSum", "Sum", "a\n\nSum", "b\n\nSum"]
    assert asked(shell, lines, tmp_path).stdout.splitlines() == list(map(ascii, expected))


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_loop_keeps_its_lines(shell, tmp_path):
    loop = "while read line; do timeout 99 ask $line; done"
    done = asked(shell, f"{loop} < lines; cat lines | {loop}; cat lines | {{ ask - Sum; true; }}", tmp_path)
    assert done.stdout.splitlines() == list(map(ascii, ["a", "b", "a", "b", "a\nb\n\nSum"]))
    assert "add - to read it" in done.stderr


def test_endless_input_is_refused(tmp_path):
    assert "stdin has more than 16 MiB" in asked("sh", "yes | ask", tmp_path).stderr
