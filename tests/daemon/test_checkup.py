import pytest

from edge.daemon.checkup import check
from edge.daemon.config import Config
from edge.errors import SettingsError


def test_a_missing_model_is_found_though_its_adapter_is_on_the_hub(tmp_path):
    with pytest.raises(SettingsError, match=r"base\.gguf: no such file or folder; a model is"):
        check(Config(model=str(tmp_path / "base.gguf"), load={"adapter": "owner/kitchen"}))


def test_a_missing_adapter_is_found_though_its_model_is_on_the_hub(tmp_path):
    with pytest.raises(SettingsError, match="kitchen: no such file or folder; an adapter is"):
        check(Config(model="owner/base", load={"adapter": str(tmp_path / "kitchen")}))


def test_an_adapter_on_the_hub_is_not_looked_up(small_folder):
    lines = check(Config(model=str(small_folder), load={"adapter": "owner/kitchen"}))
    assert f"model: {small_folder} with owner/kitchen (a hub name, not looked up)" in lines


def test_a_context_that_loading_would_refuse(model, model_name):
    assert check(Config(model=model_name, load={"context": 8192}))[-1] == "the config is sound"
    with pytest.raises(SettingsError, match=r"models\.a in the config: context is 8193, .* trained on 8192"):
        check(Config(models={"a": model_name}, load={"context": 8193}))
