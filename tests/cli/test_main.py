import argparse
import os
import subprocess
import sys

import pytest

import edge
from edge.cli.main import guarded, main
from edge.cli.options import add_model_options, model_keywords
from edge.errors import ModelError
from tests.conftest import ROOT
from tests.daemon.parts import output_of


def raising(error):
    def command():
        raise error

    return command


def test_an_error_is_one_line_on_stderr(capsys):
    assert guarded(raising(ModelError("two\nlines"))) == 1
    assert capsys.readouterr() == ("", "error: two lines\n")


def test_ctrl_c():
    assert guarded(raising(KeyboardInterrupt())) == 130


def test_a_broken_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    code = "from edge.cli.main import guarded; raise SystemExit(guarded(lambda: print('a') or 0))"
    done = subprocess.run([sys.executable, "-c", code], stdout=writer, stderr=subprocess.PIPE, cwd=ROOT)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_character_that_stdout_lacks_is_replaced():
    code = "from edge.cli.main import guarded; raise SystemExit(guarded(lambda: print('a\\u2019b') or 0))"
    assert output_of(sys.executable, "-c", code, env=os.environ | {"PYTHONIOENCODING": "latin-1"}) == "a?b\n"


def test_numpy_starts_no_threads():
    code = (
        "import os; from edge.cli.main import main; main(['pull', 'absent.gguf']); "
        "import numpy; print(len(os.listdir('/proc/self/task')))"
    )
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_NUM_THREADS"}
    assert output_of(sys.executable, "-c", code, env=environment) == "1\n"


def test_the_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"edge {edge.__version__}\n"


def test_asking_needs_neither_numpy_nor_the_core():
    code = (
        "import sys; from edge.cli.main import main; main(['ask', 'a', '--timeout', '0']); "
        "print(sorted({'edge.client', 'numpy', 'edge._core', 'aiohttp'} & set(sys.modules)))"
    )
    assert output_of(sys.executable, "-c", code) == "['edge.client']\n"


def keywords(*flags):
    parser = argparse.ArgumentParser(exit_on_error=False)
    add_model_options(parser)
    return model_keywords(parser.parse_args(flags))


def test_only_given_flags_become_keywords():
    assert keywords("--cpus", "0-2,6", "--context", "64") == {"cpus": [0, 1, 2, 6], "context": 64}


@pytest.mark.parametrize("text", ["", "3-1", "0,,1", "all"])
def test_a_wrong_cpu_list(text):
    with pytest.raises(argparse.ArgumentError, match="not a list of CPUs"):
        keywords("--cpus", text)
