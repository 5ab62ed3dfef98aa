"""The doorbell as it stands, with real SmolVLM and Mosquitto."""

import sys

from PIL import Image, ImageDraw

from tests.daemon.parts import Daemon, Device, Mosquitto, finished, output_of, short_folder
from tools.fixtures.pictures import disc, saved
from tools.fixtures.real_models import SMOLVLM

CONFIG = "examples/doorbell/edge.yaml"


def figure():
    image = Image.new("RGB", (320, 320), "white")
    draw = ImageDraw.Draw(image)
    for side in (-1, 1):
        draw.line((160 + 14 * side, 190, 160 + 26 * side, 300), "navy", 24)
        draw.line((160 + 28 * side, 108, 160 + 66 * side, 180), "firebrick", 16)
        draw.circle((160 + 68 * side, 186), 10, "peachpuff")
    draw.rectangle((130, 98, 190, 195), "firebrick")
    draw.circle((160, 62), 36, "peachpuff")
    draw.chord((124, 24, 196, 96), 200, 340, "saddlebrown")
    draw.arc((144, 62, 176, 86), 20, 160, "black", 3)
    for x in (147, 173):
        draw.circle((x, 60), 4, "black")
    return image


def test_the_doorbell(tmp_path):
    files = {"caller": saved(figure(), "JPEG"), "nobody": saved(disc("red"))}
    files["cut"] = files["caller"][:-2000]
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    with (
        short_folder() as folder,
        Mosquitto(folder) as broker,
        Daemon(folder, SMOLVLM, "--config", CONFIG, "--mqtt", broker.url, threads=None),
    ):

        def ring(name):
            return finished(
                sys.executable, "examples/doorbell/ring.py", tmp_path / name, "127.0.0.1", str(broker.port)
            )

        for asked, answered in (
            ("edge/ask/doorbell", "edge/reply/doorbell"),
            ("frigate/porch/person/snapshot", "doorbell/porch/person"),
        ):
            with Device(broker, topic=answered) as listener:
                output_of("mosquitto_pub", *broker.flags, "-t", asked, "-f", tmp_path / "caller")
                assert listener.read() == b"Yes"
        assert ring("caller").stdout == "Someone is at the door.\n"
        assert ring("nobody").stdout == "Nobody is at the door.\n"
        failed = ring("cut")
        assert failed.returncode == 1 and failed.stderr.startswith("error: ") and "cut off" in failed.stderr
