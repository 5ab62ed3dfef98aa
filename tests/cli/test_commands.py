import io
import json
import os
import re
import sys
from pathlib import Path

import pytest

from edge.cli.main import main
from edge.cli.terminal import show
from edge.protocol.reply import Piece, Usage
from tests.conftest import ROOT
from tests.daemon.parts import CHAT, QUESTION, Daemon, Mosquitto, finished, output_of, short_folder

SPEED = r"\d+\.\d tokens/s"


def test_run_answers_once_with_its_flags(model, model_name, capsys):
    system = "\ufeffBe brief.\r\nBe kind.\r"  # as `$(cat FILE)` gives a file from Windows
    flags = ["--system", system, "--temperature", "1.5", "--seed", "4", "--top-k", "20", "--max-tokens", "9"]
    assert main(["run", model_name, "--prompt", QUESTION + "\r", *flags]) == 0
    messages = [{"role": "system", "content": "Be brief.\nBe kind."}, *CHAT]
    out, err = capsys.readouterr()
    assert out == model.generate(messages, temperature=1.5, seed=4, top_k=20, max_tokens=9).text + "\n"
    assert f"[{len(model.encode(messages))} tokens in" in err
    assert re.search(f"{SPEED}, native engine", err)


def test_run_takes_its_question_as_words_or_from_stdin(model, model_name, capsys, monkeypatch):
    expected = model.generate(CHAT, max_tokens=4).text + "\n"
    first, *rest = QUESTION.split()
    monkeypatch.setattr(sys, "stdin", typed(QUESTION.encode("utf-8-sig")))
    for words in (
        [first, "--max-tokens=4", *rest],
        ["--max-tokens=4", "--", QUESTION],
        ["-", "--max-tokens=4"],
    ):
        assert main(["run", model_name, *words]) == 0
        assert capsys.readouterr().out == expected


@pytest.mark.parametrize(
    "words", [["run", "m", "Hi", "--prompt", "Hi"], ["run", "m", "Hi", "--tpyo"], ["show", "m", "Hi"], ["rm"]]
)
def test_wrong_words_are_wrong_flags(words):
    with pytest.raises(SystemExit, match="2"):
        main(words)


def test_a_replys_warnings_are_shown(capsys):
    show([Piece("Hi", [1], usage=Usage(1, 0, 1), finish_reason="length", warnings=["It looped."])])
    out, err = capsys.readouterr()
    assert out == "Hi\n" and err.startswith("warning: It looped.\n")


def test_only_the_short_names_that_fit_are_available(capsys, monkeypatch):
    monkeypatch.setenv("EDGE_MEMORY", "1400M")
    assert main(["list", "--available", "--json"]) == 0
    streamed = {each["name"]: each["experts_from_disk"] for each in json.loads(capsys.readouterr().out)}
    assert [streamed.get(name) for name in ("qwen3.5:0.8b", "qwen3.5:4b", "qwen3:30b")] == [False, None, True]
    assert main(["list", "--available"]) == 0
    out, err = capsys.readouterr()
    assert re.search(r"\| all-minilm +\| 87 MiB .* embeddings", out) and "EDGE_MEMORY allows" in err


def test_an_empty_question_is_refused(capsys):
    assert main(["run", "unused.gguf", "--prompt", ""]) == 1
    assert capsys.readouterr().err == "error: the prompt is empty\n"


def test_run_continues_raw_text(model, model_name, capsys):
    assert main(["run", model_name, "--raw", "--prompt", "\ufeff1, 2, 3,", "--stop", "7", "--stop", "6"]) == 0
    assert capsys.readouterr().out == " 4, 5, \n"


def typed(data):
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")


def test_bytes_that_are_not_text_end_a_piped_chat_but_not_a_typed_one(model, model_name, capsys, monkeypatch):
    error = "error: line 2 is not UTF-8, from byte 3"
    answer = model.generate(CHAT, max_tokens=3).text + "\n"
    for terminal, status, expected in ((False, 1, ""), (True, 0, answer)):
        monkeypatch.setattr(sys, "stdin", typed(b"\ncaf\xe9\n" + QUESTION.encode()))
        monkeypatch.setattr(sys.stdin, "isatty", lambda terminal=terminal: terminal)
        assert main(["run", model_name, "--max-tokens", "3"]) == status
        out, err = capsys.readouterr()
        assert out == expected and error in err


@pytest.mark.parametrize("command", [["run", "unused.gguf", "--prompt"], ["ask"], ["ask", "Hi", "--system"]])
def test_a_flag_that_is_not_text_is_named(command, capsys):
    assert main([*command, os.fsdecode(b"caf\xe9")]) == 1
    assert "prompt is not UTF-8, from byte 3" in capsys.readouterr().err


def test_a_chat_remembers_its_turns(model, model_name, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", typed(f"{QUESTION}\r\n\nAnd of Italy?\n".encode("utf-8-sig")))
    assert main(["run", model_name, "--max-tokens", "10"]) == 0
    first = model.generate(CHAT, max_tokens=10, temperature=0)
    turns = [
        *CHAT,
        {"role": "assistant", "content": first.text},
        {"role": "user", "content": "And of Italy?"},
    ]
    second = model.generate(turns, max_tokens=10, temperature=0)
    out, err = capsys.readouterr()
    assert out == f"{first.text}\n{second.text}\n"
    assert f"[{second.usage.prompt_tokens} tokens in" in err


def test_a_prompt_longer_than_the_context(model_name, capsys):
    assert main(["run", model_name, "--context", "64", "--raw", "--prompt", " a" * 100]) == 1
    out, err = capsys.readouterr()
    assert out == "" and re.fullmatch(r"error: .*100.*64.*\n", err)


def test_pull_says_where_the_model_is(model_name, capsys):
    assert main(["pull", model_name]) == 0
    assert Path(capsys.readouterr().out.partition(" is in ")[2].strip()).is_file()


def test_ask_on_the_socket_and_over_mqtt(model, model_name, capsys, monkeypatch):
    expected = model.generate(CHAT, max_tokens=None, temperature=0).text + "\n"
    with (
        short_folder() as folder,
        Mosquitto(folder) as broker,
        Daemon(folder, model_name, "--mqtt", broker.url) as daemon,
    ):
        for flags in (["--socket", str(daemon.socket)], ["--mqtt", broker.url]):
            assert main(["ask", QUESTION, *flags]) == 0
            out, err = capsys.readouterr()
            assert out == expected and re.search(SPEED, err)
            assert main(["ps", *flags]) == 0
            assert "SmolLM2-135M" in capsys.readouterr().out.splitlines()[2]
        monkeypatch.setattr(sys, "stdin", typed(QUESTION.encode()))
        assert main(["ask", *flags]) == 0
        assert capsys.readouterr().out == expected


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--http", "0.0.0.0:8080"], "needs a key"),
        (["--node", "a/b"], "node's name"),
        (["--socket", "s" * 200], "too long"),
        (["--config", "absent.yaml"], "absent.yaml"),
    ],
)
def test_serve_refuses_wrong_flags(flags, cause):
    with short_folder() as folder:
        done = finished(*Daemon(folder, "unused.gguf", *flags).command)
    assert done.returncode == 1 and re.fullmatch(f"error: .*{cause}.*\n", done.stderr)


def test_the_demo_answers_and_cleans_up(model_name):
    with short_folder() as folder:
        environment = os.environ | {"TMPDIR": str(folder), "PYTHONPATH": str(ROOT)}
        out = output_of(sys.executable, "tools/demo.py", model_name, env=environment)
        assert list(folder.iterdir()) == []
    answer, advice = out.split("two sentences.")[1].split("That daemon has stopped")
    assert "blue" in answer and "edge/ask/me" in advice
