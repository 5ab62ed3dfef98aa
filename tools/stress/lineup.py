"""The small models that `make chaos`, `make malformed` and `make races` run: one of each kind."""

from typing import Any

from tools.stress.small_models import FOLDER, STREAMED, STREAMED_MB


def _entry(file: str, **load: Any) -> dict[str, Any]:
    return {"model": str(FOLDER / file), "load": load}


# Each is as `models` in a daemon's config. `small_models.make` writes the files.
CHATTING = {  # these have their families' published templates, and they see
    "gemma4": _entry("gemma4-chatting", context=2048),
    "qwen3.5": _entry("qwen3_5-chatting", context=2048),
}
SEEING = CHATTING | {
    "gemma4-experts": _entry("gemma4-experts-seeing", context=1024, quant="Q4_0"),
    "smolvlm": _entry("smolvlm-seeing", context=1024, mmproj=str(FOLDER / "mmproj-smolvlm-seeing.gguf")),
}
GENERATING = SEEING | {
    "qwen3.5-experts": _entry("qwen3.5-moe.gguf"),
    "mamba2-experts": _entry("granite4-h-moe", quant="Q4_0"),
    "lfm3": _entry("lfm3"),
    "experts-from-disk": _entry(STREAMED, context=1024, experts_mb=STREAMED_MB),
}
EMBEDDING = {
    "nomic-bert": _entry("nomic-bert-encoding.gguf", context=1024),
    "embedding-gemma": _entry("embedding-gemma-encoding", context=1024),
    "qwen3-embedding": _entry("qwen3-embedding-encoding", context=1024, quant="Q4_0"),
}
RERANKING = {"xlm-reranker": _entry("xlm-reranker-encoding", context=512)}
MODELS = GENERATING | EMBEDDING | RERANKING
