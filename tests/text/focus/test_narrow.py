"""What `focus` does to a request's tools and messages, for any client and for Home Assistant."""

import json
import random

import jsonschema
import pytest

import edge
from edge.text.chat.reasoning import ReplyStart
from edge.text.chat.tool_syntaxes import TAGGED
from edge.text.grammar.constraint import accepts, matcher_for
from edge.text.grammar.reply_grammar import reply_grammar
from tests.text.focus.home import DEVICES, DONE, TOOLS, called, chat, narrow, system
from tests.text.focus.test_commands import COMMANDS
from tools.fixtures.real_models import GRANITE

CITIES = [f"Town {number}" for number in range(20)] + ["Oslo", "New York"]


def tool(name, description, required=(), **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


OFFICE = [
    tool("get_weather", "The forecast for a city", city={"enum": CITIES}),
    tool("sendMail", "Sends a message", to={"type": "string"}),
    tool("book_flight", "Books a journey by air", start={"enum": CITIES}, end={"enum": CITIES}),
    tool("roll_dice", "Rolls dice", ["sides"], sides={"type": "integer"}, loud={"type": "boolean"}),
    tool("stock_price", "A share's price", ["symbol"], symbol={"type": "string"}),
    tool("ping", "Checks the network"),
]


def user(text):
    return {"role": "user", "content": text}


def test_tools_and_long_lists_of_values_follow_the_words():
    messages = [
        {"role": "system", "content": "Mail nobody. It is 10:30."},
        user("What's the forecast for New York?"),
    ]
    same, tools, report, _ = narrow(messages, OFFICE)
    assert same == messages
    assert (report.tools, report.values) == (["get_weather"], {"city": ["New York"]})
    assert tools.described[0]["function"]["parameters"]["properties"] == {"city": {"enum": ["New York"]}}
    assert (
        tools.allowed["get_weather"] == OFFICE[0]["function"]["parameters"]
    )  # any city can still be asked for


def test_an_earlier_turns_tools_stay():
    messages = [user("Ping it"), *called("ping", {}, "up"), user("Roll the dice"), user("and send mail")]
    assert list(narrow(messages, OFFICE).tools.allowed) == ["sendMail", "roll_dice", "ping"]


def test_a_question_on_another_subject_gets_no_tools():
    _, narrowed, report, _ = narrow([user("How many corners does a regular hexagon have?")], OFFICE)
    assert (narrowed.described, narrowed.allowed, report.tools) == ([], {}, [])


@pytest.mark.parametrize(
    ("text", "tools"),
    [("Schick Anna bitte eine Nachricht", OFFICE), ("And the other?", OFFICE), ("Ping it", OFFICE[2:])],
)
def test_with_few_tools_or_no_clue_nothing_is_narrowed(text, tools):
    _, narrowed, report, _ = narrow([user(text)], tools)
    assert (narrowed.described, report) == (tools, None)


def test_a_tool_choice_is_obeyed():
    for messages in ([user("Roll the dice")], chat("turn on the fan")):
        tools = narrow(messages, OFFICE, OFFICE[5]).tools
        assert (list(tools.allowed), tools.required) == (["ping"], True)
        assert narrow(messages, OFFICE, "none").tools.allowed == {}


@pytest.mark.parametrize("error", ['{"error": "no"}', "Error: no", '{"success": false}'])
@pytest.mark.parametrize(
    ("name", "failed", "others"),
    [
        ("roll_dice", {"sides": 6}, [{"sides": 5}, {"sides": 60}, {"sides": 6, "loud": True}]),
        ("roll_dice", {"sides": 6, "loud": True}, [{"sides": 6}, {"loud": False, "sides": 6}]),
        ("stock_price", {"symbol": "A.b"}, [{"symbol": "A"}, {"symbol": "A.bc"}, {"symbol": "Axb"}]),
    ],
)
def test_a_failed_call_can_only_be_changed_and_only_once(error, name, failed, others):
    messages = [user("Roll the dice for a share's price"), *called(name, failed, error)]
    matcher = matcher_for(reply_grammar(None, narrow(messages, OFFICE).tools, TAGGED, ReplyStart(), False))
    assert not accepts(matcher, TAGGED.write([(name, failed)]))
    assert all(accepts(matcher, TAGGED.write([(name, each)])) for each in others)
    assert name not in narrow(messages + called(name, others[0], error), OFFICE).tools.allowed
    succeeded = narrow(messages[:1] + called(name, failed, '{"error": null}'), OFFICE).tools
    jsonschema.validate(failed, succeeded.allowed[name])


def test_a_home_gets_no_more_calls_after_a_failed_one():
    messages = chat("turn on the fan and the pendant")
    first = "intent__HassTurnOn", {"name": "Desk Fan"}
    assert narrow(messages + called(*first, DONE)).report.values == {"name": ["Pendant"]}
    _, tools, report, speech = narrow(messages + called(*first, '{"data": {}, "error": true}'))
    assert (tools.allowed, report.reason, speech) == ({}, "failed call", None)


def test_the_part_of_a_command_that_was_not_done_is_reported():
    messages = chat("turn on the fan and the sauna")
    assert narrow(messages).speech is None
    assert narrow(messages + called("intent__HassTurnOn", {}, DONE)).speech == "I can't find that device."
    assert narrow(chat("Schalte das Licht im Bad ein")).speech == "Ich finde dieses Gerät nicht."


def test_a_homes_other_tools_are_ranked_and_optional():
    tools = narrow(chat("what events are in my calendar?")).tools
    assert (list(tools.allowed), tools.required) == (["calendar__get_events"], False)


@pytest.mark.parametrize(
    "parameters", [{}, {"properties": None, "required": True}, {"$ref": "#/$defs/target"}]
)
def test_a_tool_that_cannot_take_the_target_is_not_called(parameters):
    tools = [{"type": "function", "function": {"name": "HassTurnOn", "parameters": parameters}}]
    assert narrow(chat("turn on the fan"), tools).report.reason == "unsupported action"


def test_lines_that_change_go_to_the_users_message():
    prompt = system("Hall", "Be brief.\nThe time is 07:31.\nBe kind.", "The owner is away.")
    first, said = narrow([prompt, user("turn on the fan")]).messages
    assert first["content"] == "Be brief.\nBe kind."
    assert said["content"] == "The time is 07:31.\nThe owner is away.\nturn on the fan"


@pytest.mark.parametrize(
    "change",
    [
        ("An overview", "A view"),
        ("- names", "- [names"),
        ("domain", "kind"),
        ("domain: fan", "domain: [fan]"),
    ],
)
def test_a_prompt_that_is_not_recognised_is_left_as_it_is(change):
    messages = [{"role": "system", "content": system()["content"].replace(*change)}, user("turn on the fan")]
    assert narrow(messages).messages == messages


def test_any_jumble_of_words_is_held_to_the_homes_own_devices():
    """And with a negation first, to none."""
    rng, words = random.Random(0), [word for said in COMMANDS if said.isascii() for word in said.split()]
    names = {each[0].split(", ")[0] for each in DEVICES}
    acted = 0
    for _ in range(400):
        said = " ".join(rng.choices(words, k=rng.randint(1, 6)))
        report = narrow(chat(said)).report
        acted += report.reason == "command"
        assert set(report.values.get("name", ())) <= names, said
        if (
            "domain" in report.values
            and report.reason == "command"
            and not report.values.keys() & {"area", "floor"}
        ):
            assert {"all", "everything"} & set(said.split()) or "name" in report.values, said
        plain = " ".join(word for word in said.split() if word.isalpha() and word not in ("then", "because"))
        assert narrow(chat(f"please do not ever {plain}")).report.reason != "command", said
    assert acted > 5


def test_the_real_model_acts_speaks_and_reuses_its_prompt():
    with edge.load(GRANITE, threads=1) as model:

        def ask(messages):
            return model.generate(messages, tools=TOOLS, focus=True)

        reply = ask(chat("turn on the reading lamp", area="Hall"))
        [call] = [each["function"] for each in reply.tool_calls]
        assert (call["name"], json.loads(call["arguments"])) == ("intent__HassTurnOn", {"name": "Floor Lamp"})
        assert reply.focus == edge.Focus("command", ["intent__HassTurnOn"], {"name": ["Floor Lamp"]})
        spoken = ask([*chat("turn on the reading lamp"), reply.message, {"role": "tool", "content": DONE}])
        assert "lamp" in spoken.text.lower() and "{" not in spoken.text and not spoken.tool_calls
        assert spoken.usage.cached_tokens >= reply.usage.prompt_tokens

        other = ask(chat("open the blinds", area="Kitchen"))
        assert other.usage.prompt_tokens - other.usage.cached_tokens < 12
        assert ask(chat("turn on the light")).text == "Which device do you mean?"
        assert model.generate(chat("hello"), tools=TOOLS[:1], max_tokens=1).focus is None
