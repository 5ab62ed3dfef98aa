"""The release's conversations are found by their names, read whole, and continued."""

import json
import shutil

import pytest

import edge
from edge.generation.conversations.storage import Records
from tests.release.released import DATA, EDGE, run

FILES = {
    "Salle à manger/Zoé": "salle-manger-zo-.8d5caf42b14bd47435e9d4b6.json",  # with reasoning, and a speaker
    "capitals": "capitals.74fe23b09abc9c6fa465e02c.json",  # ten messages were dropped to fit a context of 192
    "lamp": "lamp.c98e85f249002f03068e2a61.json",  # with a tool call and its result
}
QUESTION = {"role": "user", "content": "What is the capital of Greece?"}


def stored(name):
    """The released file, read as plain JSON and not by Edge."""
    return json.loads((DATA / "conversations" / FILES[name]).read_bytes())


@pytest.fixture
def folder(home):
    return shutil.copytree(DATA / "conversations", home / "state" / "conversations")


@pytest.mark.usefixtures("folder")
def test_they_are_listed():
    assert run(*EDGE, "conversations").splitlines() == ["Salle à manger/Zoé", "capitals", "lamp"]


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("name", FILES)
def test_a_conversation_opens_whole(name, model):
    assert model.conversation(name).messages == stored(name)["messages"]
    assert json.loads(run(*EDGE, "conversations", name)) == stored(name)["messages"]


@pytest.mark.parametrize("name", FILES)
def test_a_conversation_is_continued_in_its_own_file(name, model, folder):
    reply = model.conversation(name).generate(QUESTION["content"], max_tokens=4)
    answer = {"role": "assistant", "content": reply.text}
    assert reply.text and reply.dropped_messages == 0  # this model's context has room for them all
    assert model.conversation(name).messages == [*stored(name)["messages"], QUESTION, answer]
    assert sorted(path.name for path in folder.glob("*.json")) == sorted(FILES.values())


def test_dropped_turns_stay_dropped_in_the_same_context(model_name, folder):
    """If the stored count were forgotten, the turns would be cut afresh, and more than ten would go."""
    with edge.load(model_name, context=192) as model:
        reply = model.conversation("capitals").generate(QUESTION["content"], max_tokens=8)
    assert (reply.dropped_messages, reply.usage.prompt_tokens) == (10, 124)
    assert "Athens" in reply.text
    record = Records().get("capitals")
    assert (record.dropped, record.context) == (10, 192)
