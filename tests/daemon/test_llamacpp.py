import json

import torch
import transformers

from tests.daemon.parts import Daemon, Device, Mosquitto, call
from tests.engines.llamacpp.test_gpt2 import PROMPT, gpt2_file, oracle


def greedy_text(count):
    tokenizer = oracle(transformers.AutoTokenizer)
    model = oracle(transformers.AutoModelForCausalLM)
    prompt = tokenizer.encode(PROMPT)
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    return tokenizer.decode(tokens[0, len(prompt) :])


def test_gpt2_is_served_over_mqtt_by_llamacpp(folder):
    file, expected = gpt2_file(), greedy_text(12)
    request = {"prompt": PROMPT, "raw": True, "max_tokens": 12, "temperature": 0}
    with (
        Mosquitto(folder) as broker,
        Daemon(folder, file, "--mqtt", broker.url, "--node", "old") as daemon,
        Device(broker, topic="edge/node/old/status") as watcher,
        Device(broker) as device,
    ):
        status = watcher.read_json()
        assert (status["state"], status["engine"]) == ("ready", "llamacpp")

        refusal = json.loads(device.ask(request | {"prompt": "a " * 2000}))
        assert refusal["error"]["code"] == "context_length_exceeded"

        reply = json.loads(device.ask(request))
        assert (reply["text"], reply["engine"], reply["finish_reason"]) == (expected, "llamacpp", "length")

        device.publish("ask", request | {"stream": True})
        assert "".join(message["text"] for message in device.read_to_end()) == expected

        assert call(daemon.socket, "/health")[1]["engine"] == "llamacpp"
