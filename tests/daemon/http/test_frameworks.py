"""OpenAI's Responses calls, pydantic-ai and LangChain, given only the daemon's address, on a real model."""

import asyncio
import json

import pydantic
import pytest

import edge
from tests.daemon.web import serving
from tools.fixtures.temp_daemon import TOOL_MODEL

QUESTION = "What is the temperature in Oslo?"


class Capital(pydantic.BaseModel):
    city: str
    country: str


@pytest.fixture(scope="module")
def site():
    with edge.load(TOOL_MODEL) as model, serving(model) as running:
        yield running


@pytest.fixture(autouse=True)
def address(site, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{site.port}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("OLLAMA_HOST", f"http://127.0.0.1:{site.port}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield
    assert not [each for each in caplog.get_records("call") if "ignored" in each.getMessage()]


@pytest.fixture
def cities():
    return []


@pytest.fixture
def get_temperature(cities):
    def get_temperature(city: str) -> str:
        """Get the current temperature in a city."""
        cities.append(city)
        return "17 degrees"

    return get_temperature


def test_openais_responses(site):
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [{"type": "function", "name": "get_temperature", "parameters": parameters}]
    with site.openai() as client:
        asked = {"model": "any", "input": "What is the capital of France?"}
        assert "Paris" in client.responses.create(**asked).output_text
        assert client.responses.parse(**asked, text_format=Capital).output_parsed.city == "Paris"

        first = client.responses.create(model="any", input=QUESTION, tools=tools)
        [call] = first.output
        assert (call.name, json.loads(call.arguments)) == ("get_temperature", {"city": "Oslo"})
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "17 degrees"}
        with client.responses.stream(
            model="any", input=[result], previous_response_id=first.id, tools=tools
        ) as s:
            text = "".join(event.delta for event in s if event.type == "response.output_text.delta")
            assert "17" in text == s.get_final_response().output_text


def test_pydantic_ai(get_temperature, cities, site):
    from pydantic_ai import Agent

    async def ask():
        agent = Agent("openai:any", tools=[get_temperature])
        result = await agent.run(QUESTION)
        assert result.response.provider_response_id.startswith("resp_")  # so it took the Responses API
        async with agent.run_stream(QUESTION) as stream:
            assert "17" in result.output == await stream.get_output()
        capital = await Agent("openai:any", output_type=Capital).run(
            "Paris is the capital of France. Which city is it?"
        )
        assert capital.output.city == "Paris"

    asyncio.run(ask())
    assert cities == ["Oslo"] * 2


@pytest.mark.parametrize("kind", ["chat completions", "responses", "ollama"])
def test_langchains_tool_loop(get_temperature, cities, kind):
    from langchain_core.messages import HumanMessage
    from langchain_core.tools import tool
    from langchain_ollama import ChatOllama
    from langchain_openai import ChatOpenAI

    chat = (
        ChatOllama(model="any")
        if kind == "ollama"
        else ChatOpenAI(model="any", use_responses_api=kind == "responses")
    )
    function, messages = tool(get_temperature), [HumanMessage(QUESTION)]
    chat = chat.bind_tools([function])
    messages.append(chat.invoke(messages))
    messages += [function.invoke(call) for call in messages[-1].tool_calls]
    assert cities == ["Oslo"]
    assert "17" in "".join(chunk.text for chunk in chat.stream(messages))
