"""Options that reach a real model through both dialects, and what a reply and the log say of a request."""

import logging

import openai
import pytest

from edge.store.prepare import prepare
from tests.daemon.parts import CHAT, QUESTION
from tests.daemon.web import serving
from tests.scripted import scripted_model

ROUTE = "/v1/chat/completions"
BEGUN = [*CHAT, {"role": "assistant", "content": "The capital of France"}]
POET = {"system": "You are a poet.", "temperature": 1.5, "seed": 7, "max_tokens": 6}


@pytest.fixture(scope="module")
def site(model, model_name):
    echo = scripted_model(prepare(model_name, None).text, lambda prompt: prompt.replace("<|", "("))
    models = {
        "Acme/Poet": {"model": "real", "defaults": POET},
        "echo": {"model": "echo", "defaults": {"system": "Be brief."}},
    }
    with serving({"real": model, "echo": echo}, model="real", models=models, log_requests=True) as running:
        yield running


@pytest.fixture
def client(site):
    with site.openai() as opened:
        yield opened


def test_several_choices_are_the_replies_of_consecutive_seeds(client, model):
    options = {"temperature": 1.5, "max_tokens": 5}
    expected = [model.generate(CHAT, seed=seed, **options) for seed in (3, 4, 5)]
    texts, asked = [each.text for each in expected], {"model": "any", "messages": CHAT, "n": 3, "seed": 3}
    assert len(set(texts)) > 1
    whole = client.chat.completions.create(**asked, **options)
    with client.chat.completions.stream(**asked, **options, stream_options={"include_usage": True}) as stream:
        streamed = stream.until_done().current_completion_snapshot
    for reply in (whole, streamed):
        choices = [(each.index, each.message.role, each.message.content) for each in reply.choices]
        assert choices == [(index, "assistant", text) for index, text in enumerate(texts)]
        assert reply.usage.prompt_tokens == expected[0].usage.prompt_tokens
        assert reply.usage.completion_tokens == sum(len(each.tokens) for each in expected)
    for wrong in ({"n": 0}, {"n": 17}, {"n": 2, "extra_body": {"conversation": "a"}}):
        with pytest.raises(openai.BadRequestError, match=r"n`? must be"):
            client.chat.completions.create(**asked | wrong)


def test_logit_bias(client, model):
    [token] = model.tokenize(" Rome")
    reply = client.chat.completions.create(model="any", messages=CHAT, max_tokens=2, logit_bias={token: 100})
    assert reply.choices[0].message.content == " Rome Rome"


def test_a_last_message_from_the_assistant_is_continued(site, answer):
    rest = answer.text.removeprefix(BEGUN[-1]["content"])
    assert rest != answer.text
    _, reply = site.call(ROUTE, {"messages": BEGUN, "continue_final_message": True})
    assert reply["choices"][0]["message"]["content"] == rest
    assert site.ollama().chat("any", BEGUN).message.content == rest


def test_a_models_defaults_fill_in_what_a_request_leaves_out(site, client, model):
    options = {name: value for name, value in POET.items() if name != "system"}
    poem = [{"role": "system", "content": POET["system"]}, *CHAT]
    expected = model.generate(poem, **options).text
    assert site.ollama().chat("acme/poet", CHAT).message.content == expected
    assert site.ollama().generate("acme/poet", QUESTION).response == expected
    assert (
        client.chat.completions.create(model="acme/poet", messages=CHAT).choices[0].message.content
        == expected
    )
    assert client.responses.create(model="acme/poet", input=QUESTION).output_text == expected
    greedy = client.chat.completions.create(model="acme/poet", messages=CHAT, temperature=0, max_tokens=7)
    assert greedy.choices[0].message.content == model.generate(poem, max_tokens=7).text != expected
    shown = site.call("/api/show", {"model": "acme/poet"})[1]
    assert shown["system"] == POET["system"] and "num_predict 6\ntemperature 1.5" in shown["parameters"]


def test_a_default_system_text_gives_way_to_a_requests_or_a_conversations_own(site):
    def prompt(route=ROUTE, **body):
        [choice] = site.call(route, {"model": "echo", "messages": CHAT} | body)[1]["choices"]
        return choice.get("text") or choice["message"]["content"]

    assert "Be brief." in prompt() and "Be brief." in prompt(conversation="usual")
    assert prompt("/v1/completions", prompt="Hi") == "Hi"
    for given in (
        {"system": "Be kind."},
        {"system": "Be kind.", "conversation": "own"},
        {"conversation": "own"},
    ):
        assert "Be kind." in (seen := prompt(**given)) and "Be brief." not in seen


def test_the_reply_and_the_log_say_what_was_cut_ignored_or_cached(site, caplog):
    caplog.set_level(logging.INFO)
    earlier = [{"role": "user", "content": "Count. " * 80}, {"role": "assistant", "content": "No."}]
    options = {"num_ctx": 128.0, "num_predict": 1, "mirostat": 2, "num_thread": 3}
    body = {"messages": earlier + CHAT, "options": options, "stream": False}
    site.call("/api/chat", body)
    _, reply = site.call("/api/chat", body)
    ignored, cut = reply["warnings"]
    assert "ignored `options.mirostat`, which" in ignored and "messages" in cut
    assert caplog.text.count(ignored) == caplog.text.count(cut) == 2
    assert reply["prompt_eval_cached_count"] == reply["prompt_eval_count"] - 1
    assert (
        f"{reply['prompt_eval_count']} + 1 tokens, {reply['prompt_eval_cached_count']} cached" in caplog.text
    )
    assert "Count" not in caplog.text and "France" not in caplog.text
    _, reply = site.call(ROUTE, {"messages": CHAT, "max_tokens": 1.0, "typical_p": 0.5, "user": "me"})
    assert reply["warnings"] == ["Edge ignored `typical_p`, which might have changed the answer."]
    assert "warnings" not in site.call(ROUTE, {"messages": CHAT, "max_tokens": 1})[1]


def test_a_fall_back_to_the_default_is_logged_or_refused(site, model, caplog):
    body = {"model": "gpt-4o", "messages": CHAT, "max_tokens": 1}
    assert site.call(ROUTE, body)[1]["model"] == model.name
    assert f"asked for 'gpt-4o', which isn't here, so {model.name} answers" in caplog.text
    with serving(model, strict_models=True) as strict:
        for route, more in {
            ROUTE: {"stream": True},
            "/v1/responses": {"input": "a", "messages": None},
            "/v1/embeddings": {"input": "a"},
            "/api/chat": {},
            "/api/generate": {"keep_alive": 0},
        }.items():
            response = strict.fetch(route, body | more)
            assert response.status == 404 and b"no model 'gpt-4o'" in response.data
        for name in (None, "", f"{model.name.upper()}:latest"):
            assert strict.fetch(ROUTE, body | {"model": name}).status == 200
