"""Writes models into a folder as Ollama stores them."""

import hashlib
import json

import pytest


class Store:
    def __init__(self, root):
        self.root = root

    def add(self, name, config=None, **layers):
        """`name` is a manifest's path, or MODEL/TAG in the library. A layer is a file, or a text."""
        path = (
            self.root / "manifests" / (name if name.count("/") == 3 else f"registry.ollama.ai/library/{name}")
        )
        manifest = {
            "schemaVersion": 2,
            "config": self._layer("application/vnd.docker.container.image.v1+json", json.dumps(config or {})),
            "layers": [
                self._layer(f"application/vnd.ollama.image.{kind}", each) for kind, each in layers.items()
            ],
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(manifest))
        return path

    def state(self):
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in self.root.rglob("*")}

    def _layer(self, kind, content):
        data = content.encode() if isinstance(content, str) else content.read_bytes()
        digest = hashlib.sha256(data).hexdigest()
        (self.root / "blobs").mkdir(parents=True, exist_ok=True)
        if not (blob := self.root / "blobs" / f"sha256-{digest}").exists():
            blob.write_bytes(data)
        return {"mediaType": kind, "digest": f"sha256:{digest}", "size": len(data)}


@pytest.fixture
def store(tmp_path, monkeypatch):
    """With a cache of its own. The commands of mock_hub.py have the same two."""
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    monkeypatch.setenv("EDGE_HOME", str(tmp_path / "home"))
    return Store(tmp_path / "ollama")
