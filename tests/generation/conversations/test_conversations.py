import json
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import edge
from edge.generation.stream import Stream
from tests.daemon.parts import CHAT, QUESTION
from tests.generation.prefix_cache.test_disk_cache import full_disk

SYSTEM = {"role": "system", "content": "Be brief."}


@pytest.fixture(autouse=True)
def folder(model, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    return tmp_path / "state" / "conversations"


def user(text):
    return {"role": "user", "content": text}


def test_a_turn_equals_the_whole_chat_sent_at_once(model):
    chat = model.conversation("Küche 1")
    assert chat.messages == model.conversations() == []
    first = chat.generate([SYSTEM, *CHAT])
    second = model.conversation("Küche 1").generate("And of Italy?")
    whole = [SYSTEM, *CHAT, first.message, user("And of Italy?")]
    assert second.tokens == model.generate(whole).tokens and "Rome" in second.text
    assert second.usage.cached_tokens >= first.usage.prompt_tokens + first.usage.completion_tokens
    assert chat.messages == [*whole, second.message] and model.conversations() == ["Küche 1"]

    other = {"role": "system", "content": "Be kind."}
    chat.generate([other, user("Thanks")], max_tokens=1)
    assert chat.messages[:-1] == [other, *whole[1:], second.message, user("Thanks")]


def test_rollback_edit_fork_and_delete(model):
    chat = model.conversation("a")
    first = chat.generate(QUESTION)
    copy = chat.fork("b")
    copy.rollback()
    copy.edit(-1, "What is the capital of Spain?")
    assert "Madrid" in copy.generate().text
    assert chat.messages == [*CHAT, first.message] and len(copy.messages) == 2
    chat.delete()
    assert model.conversations() == ["b"]


@pytest.mark.parametrize(
    ("act", "kind", "cause"),
    [
        (lambda chat: chat.rollback(3), edge.RequestError, "has 2"),
        (lambda chat: chat.rollback(-1), edge.RequestError, "count"),
        (lambda chat: chat.edit(2, "x"), edge.RequestError, "no message 2"),
        (lambda chat: chat.edit(0, 5), edge.RequestError, "content"),
        (lambda chat: chat.edit(0, "\ud800"), edge.RequestError, "surrogate"),
        (lambda chat: chat.fork("a"), edge.ConflictError, "already"),
        (lambda chat: chat.generate(), edge.RequestError, "nothing to answer"),
        (lambda chat: chat.generate([1, 2]), edge.RequestError, "role"),
        (lambda chat: chat.generate("word " * 5000), edge.ContextError, "holds 4096"),
    ],
)
def test_a_refusal_changes_nothing(model, act, kind, cause):
    chat = model.conversation("a")
    reply = chat.generate(QUESTION, max_tokens=1)
    with pytest.raises(kind, match=cause):
        act(chat)
    assert chat.messages == [*CHAT, reply.message]


def test_an_unknown_conversation(model):
    for act in (edge.Conversation.rollback, edge.Conversation.delete):
        with pytest.raises(edge.NotFoundError, match="no conversation 'a'"):
            act(model.conversation("a"))


def test_names_stay_in_their_folder_and_apart(model, folder, tmp_path):
    names = ["a/b", "a-b", "A/B", "..x", "~", "a\\..\\b", "é" * 400, "%2e%2e", "x.partial"]
    for name in names:
        model.conversation(name).generate(name[:9], max_tokens=1)
    assert model.conversations() == sorted(names)
    assert [path.parent for path in tmp_path.rglob("*") if path.is_file()] == [folder] * len(names)
    for name in ("", "..", "../x", "/etc/x", "a\0", "a\n", "x" * 401, 5):
        with pytest.raises(edge.RequestError, match="name"):
            model.conversation(name)


def test_a_turn_that_did_not_end_is_not_saved(model):
    chat, cancel = model.conversation("a"), threading.Event()
    cancel.set()
    assert chat.generate(QUESTION, cancel=cancel).finish_reason == "cancelled"
    with model.stream(CHAT, conversation="a", max_tokens=99, ignore_eos=True) as pieces:
        next(pieces)
    assert chat.messages == []


def test_a_change_during_a_reply_wins(model):
    chat = model.conversation("a")
    late = chat.stream("Hello")
    reply = chat.generate(QUESTION)
    with pytest.raises(edge.ConflictError, match="not saved"):
        list(late)
    assert chat.messages == [*CHAT, reply.message]


def test_old_turns_leave_in_large_steps(small_folder):
    choose, read, new, cuts, dropped = random.Random(0), 0, 0, 0, 0
    with edge.load(small_folder, context=1024) as model:
        chat = model.conversation("a")
        for turn in range(70):
            said = [SYSTEM, user(f"Turn {turn}:" + " word" * choose.randint(1, 12))]
            reply = chat.generate(said, regex="[a-z]{8}")
            read += reply.usage.prompt_tokens - reply.usage.cached_tokens
            new += len(model.encode(said)) - len(model.encode(said[:1]))
            cuts += reply.dropped_messages > dropped
            dropped = reply.dropped_messages
            prompt = [SYSTEM, *chat.messages[1 + dropped : -1]]
            assert prompt[1]["role"] == "user" and len(model.encode(prompt)) == reply.usage.prompt_tokens
        assert len(chat.messages) == 141 and 3 < cuts < 20 and read <= 3 * new
        chat.rollback(137)
        assert chat.generate(max_tokens=1).dropped_messages == 0


VERSION_1 = """{"version": 1, "name": "old", "dropped": 2, "context": 4096, "messages": [
 {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"},
 {"role": "user", "content": "What is the capital of France?"}]}"""


@pytest.mark.parametrize("text", [VERSION_1, "\ufeff" + VERSION_1.replace("\n", "\r\n")])
def test_version_1_opens(model, folder, text):
    folder.mkdir(parents=True)
    (folder / "old.cba06b5736faf67e54b07b56.json").write_bytes(text.encode())
    assert model.conversation("old").messages == json.loads(VERSION_1)["messages"]
    reply = model.conversation("old").generate()
    assert (reply.text, reply.dropped_messages) == (model.generate(CHAT).text, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [(VERSION_1[:90], "damaged"), ("", "damaged"), ('{"version": 3}', "upgrade"), ("{}", "version")],
)
def test_a_record_that_cannot_be_read_is_named_and_left_alone(model, folder, text, cause):
    chat = model.conversation("a")
    chat.generate("Hi", max_tokens=1)
    chat.fork("b")
    [path] = folder.glob("a.*")
    path.write_text(text)
    with pytest.raises(edge.StorageError, match=f"{path}.*{cause}"):
        chat.generate("Hi")
    assert path.read_text() == text and model.conversations() == ["b"]
    chat.delete()
    assert not path.exists()


def test_a_full_disk_acknowledges_nothing_and_loses_nothing(model, folder):
    chat = model.conversation("a")
    reply = chat.generate(QUESTION)
    with full_disk(100), pytest.raises(edge.StorageError, match="can't save"):
        chat.generate("And of Italy?")
    assert chat.messages == [*CHAT, reply.message] and len(list(folder.iterdir())) == 1


KILLED = """
import edge, os, sys
replace = os.replace
def dying(source, target):
    if str(target).endswith(".state"):
        os.truncate(source, 50)
        os.kill(os.getpid(), 9)
    replace(source, target)
with edge.load(sys.argv[1]) as model:
    model.conversation("a").generate("First", regex="[a-z]{8}")
    os.replace = dying
    model.conversation("a").generate("Second " * 60, regex="[a-z]{8}")
"""


def test_a_kill_while_a_prefix_is_saved(small_folder, tmp_path):
    assert subprocess.call([sys.executable, "-c", KILLED, small_folder]) == -signal.SIGKILL
    assert list(tmp_path.rglob("*.partial"))
    with edge.load(small_folder) as model, edge.load(small_folder, cache=False) as cold:
        chat = model.conversation("a")
        assert len(chat.messages) == 4
        expected = cold.generate([*chat.messages, user("Third " * 60)], logprobs=True)
        assert chat.generate("Third " * 60, logprobs=True).logprobs == expected.logprobs
    assert not list(tmp_path.rglob("*.partial"))


def test_a_reply_without_an_answer_is_kept_but_not_shown_to_the_model(model):
    chat = model.conversation("a")
    assert chat.generate(QUESTION, stop="The").text == ""
    assert chat.generate("Well?").usage.prompt_tokens == len(model.encode([*CHAT, user("Well?")]))
    assert len(chat.messages) == 4


def test_numpys_strings_and_numbers_are_stored_as_plain_ones(model):
    chat = model.conversation(np.str_("numpy"))
    said = {np.str_("role"): np.str_("user"), "content": np.str_("Hi"), "weight": np.float64(0.5)}
    chat.generate([said], choices=[np.str_("Hello")])
    chat.edit(np.int64(0), np.str_("Hey"))
    copy = chat.fork(np.str_("copy"))
    copy.rollback(1.0)
    assert copy.messages == [user("Hey") | {"weight": 0.5}]
    with pytest.raises(edge.RequestError, match="count"):
        chat.rollback(0.5)


def test_a_save_that_fails_fails_only_its_own_request(model):
    def refuse(turn):
        raise TypeError("can't be stored")

    failing = model.stream_unsaved(CHAT, {"conversation": "chat", "max_tokens": 2}, refuse)
    other = model.stream(CHAT, max_tokens=4)
    while not other._job.finished:
        Stream.step([failing, other])
    assert list(other)[-1].finish_reason == "length"
    with pytest.raises(TypeError, match="can't be stored"):
        list(failing)


@pytest.mark.parametrize("speculate", [False, True])
def test_a_turn_is_saved_when_its_last_piece_is_read(small_folder, speculate):
    with edge.load(small_folder, speculate=speculate, cache=False) as small:
        chat = small.conversation("chat")
        for read in range(1, 5):
            with chat.stream("Hi", choices=["abcd"]) as pieces:
                last = [next(pieces) for _ in range(read)][-1]
            assert len(chat.messages) == (2 if read == 4 else 0)
        assert last.finish_reason == "stop"
