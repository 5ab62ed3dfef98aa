"""A hub model's vision tower, from its download to its removal, and images from the command line."""

import shutil

import pytest

import edge
from edge.cli.main import main
from edge.store.library import items, remove
from edge.store.summary import summarise
from edge.util.download import hub_dir
from tests.daemon.parts import Daemon, short_folder
from tests.formats.rewrite import with_keys
from tests.store.mock_hub import fetched
from tools.fixtures.pictures import noise, saved

NAME = "owner/sees"
ASKED = [{"role": "user", "content": "What?", "images": [saved(noise(64, 64))]}]


@pytest.fixture
def served(hub, in_process, seeing):
    (folder := hub.root / NAME).mkdir(parents=True)
    for tag in ("F32", "F16"):
        shutil.copy(seeing["qwen3.5"].gguf, folder / f"m-{tag}.gguf")
        shutil.copy(seeing["qwen3.5"].mmproj, folder / f"mmproj-{tag}.gguf")
    shutil.copytree(seeing["qwen3.5"].folder, hub.root / "owner/folder")
    return folder


def answer(name, **settings):
    with edge.load(name, context=512, **settings) as model:
        return model.generate(ASKED, max_tokens=4, ignore_eos=True).text


def listed():
    return [(item.name.removeprefix("owner/"), item.kind, item.tower) for item in items()]


def test_the_mmproj_comes_and_goes_with_its_models(hub, served):
    far = summarise(f"{NAME}:F32")["tower"]
    assert fetched(hub) == {"m-F32.gguf (start)", "mmproj-F16.gguf (start)"} and not items()
    hub.requests.clear()
    assert main(["pull", f"{NAME}:F32"]) == main(["pull", f"{NAME}:F16"]) == 0
    assert fetched(hub) == {"m-F32.gguf", "m-F16.gguf", "mmproj-F16.gguf"}

    hub.requests.clear()
    assert answer(f"{NAME}:F32") == answer(served / "m-F32.gguf", mmproj=str(served / "mmproj-F16.gguf"))
    assert (far["on_disk"], summarise(f"{NAME}:F32")["tower"]) == (False, far | {"on_disk": True})
    for file in ("m-F32.gguf", "mmproj-F16.gguf"):
        remove(str(served / file))
    remove(f"{NAME}:F16")
    tower = [("sees:mmproj-F16.gguf", kind, True) for kind in ("download", "packed")]
    assert listed() == [("sees:F32", "download", False), ("sees:F32", "packed", False), *tower]
    remove(f"{NAME}:F32")
    assert not items() and not hub.requests


def test_a_model_on_disk_never_fetches_its_tower(hub, served):
    assert main(["pull", f"{NAME}:F32", "--mmproj=off"]) == 0
    hub.requests.clear()
    with pytest.raises(edge.RequestError, match=f"isn't on this board; run edge pull {NAME}:F32"):
        answer(f"{NAME}:F32")
    assert not hub.requests
    assert main(["pull", f"{NAME}:F32"]) == 0 and answer(f"{NAME}:F32")


def test_a_tower_that_fails_leaves_a_model_for_text(hub, served, capsys):
    hub.broken.add("mmproj-F16.gguf")
    assert main(["pull", f"{NAME}:F32"]) == 1
    assert "is ready for text, but its vision tower isn't" in capsys.readouterr().err
    hub.broken.clear()
    with_keys(served / "mmproj-F16.gguf", served / "mmproj-F16.gguf", clip__projector_type="mlp")
    assert "type 'mlp'" in summarise(f"{NAME}:F32")["tower"]["error"]
    assert main(["pull", f"{NAME}:F32"]) == 0
    assert "It will run without its vision tower" in capsys.readouterr().err
    assert main(["run", f"{NAME}:F32", "Hi", "--max-tokens=1"]) == 0


@pytest.mark.parametrize("name", [f"{NAME}:F32", "owner/folder"])
@pytest.mark.parametrize("first", [[], ["--mmproj=off"]])
def test_a_dropped_download_keeps_its_sight(hub, served, name, first):
    assert main(["pull", name, "--drop-download", *first]) == main(["pull", name]) == 0
    assert not [*hub_dir().rglob("*.gguf"), *hub_dir().rglob("*.safetensors")]
    hub.requests.clear()
    assert answer(name) and summarise(name)["tower"]["size"]
    assert not any(item.leftover for item in items()) and not hub.requests


def test_a_folders_tower_goes_with_its_last_quantisation(served):
    assert main(["pull", "owner/folder"]) == main(["pull", "owner/folder:Q4_0"]) == 0
    remove("owner/folder:Q8_0")
    assert listed() == [
        ("folder", "download", False),
        ("folder", "packed", True),
        ("folder:Q4_0", "packed", False),
    ]
    remove("owner/folder:Q4_0")
    assert listed() == [("folder", "download", False)]


def test_a_model_that_just_fits_for_text_still_loads(served, monkeypatch):
    name = f"{NAME}:F32"
    needed = summarise(name, context=512, mmproj="off")["memory"]["total"]
    monkeypatch.setenv("EDGE_MEMORY", f"{(needed + 1) / 2**20:.7f}M")
    with edge.load(name, context=512) as model:
        assert model.sees and model.generate("Hi", max_tokens=1, ignore_eos=True).tokens
        with pytest.raises(edge.EdgeError, match="memory"):
            model.generate(ASKED)


def test_images_from_the_command_line(seeing, tmp_path, capsys):
    folder, pictures = str(seeing["qwen3.5"].folder), [noise(64, 64), noise(200, 200, seed=1)]
    flags = ["--max-tokens=6", "--detail=high"]
    for number, picture in enumerate(pictures):
        picture.save(path := tmp_path / f"picture {number}.png")
        flags += ["--image", str(path)]
    parts = [{"type": "image", "image": picture, "detail": "high"} for picture in pictures]
    with edge.load(folder) as model:
        reply = model.generate(
            [{"role": "user", "content": [*parts, {"type": "text", "text": "What?"}]}], max_tokens=6
        )
    with short_folder() as home, Daemon(home, folder) as daemon:
        for command in (["run", folder], ["ask", "--socket", str(daemon.socket)]):
            assert main([*command, "What?", *flags]) == 0
            out, err = capsys.readouterr()
            assert out == reply.text + "\n" and f"[{reply.usage.prompt_tokens} tokens in" in err
            for file, cause in ((tmp_path / "absent.png", "No such file"), (__file__, "not a JPEG")):
                assert main([*command, "What?", "--image", str(file)]) == 1
                assert cause in capsys.readouterr().err
