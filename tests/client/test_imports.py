import json
import sys

from tests.daemon.parts import output_of


def test_a_client_loads_only_the_protocol_and_the_utilities():
    code = (
        "import json, sys, edge.client; "
        "edge.Client().conversation('a'); edge.Client(http='localhost:1'); "
        "edge.Client(mqtt='mqtt://localhost'); "
        "print(json.dumps(list(sys.modules)))"
    )
    modules = json.loads(output_of(sys.executable, "-c", code))
    packages = {name.split(".")[1] for name in modules if name.startswith("edge.")}
    assert packages == {"client", "errors", "protocol", "util"}
    assert not {"numpy", "aiohttp"} & set(modules)
