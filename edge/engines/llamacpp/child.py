"""The child process of a trial. Findings go to stdout, and the cause of a failure to stderr."""

import os
import resource
import sys
from pathlib import Path

import llama_cpp as llama
import msgspec

from edge.config.phase import Offload, Phase
from edge.engines.llamacpp.engine import LlamaCppEngine
from edge.engines.llamacpp.trial import Findings
from edge.engines.llamacpp.weights import Weights
from edge.engines.protocol import Run
from edge.errors import EdgeError, ModelError
from edge.text.tokenizers.llamacpp import LlamaCppTokenizer, read_spec

_ERROR = 4  # GGML_LOG_LEVEL_ERROR
# Has every byte that UTF-8 can: llama.cpp aborts on one that its vocabulary can't spell.
_SAMPLE = "".join(map(chr, [*range(0x801), *range(0x1000, 0x110000, 0x1000)]))


def _log(level: int, text: bytes, _: object) -> None:
    if level == _ERROR:
        os.write(2, text.partition(b": ")[2] or text)  # without the name of its function


def main(path: Path, offload: Offload) -> None:
    weights = Weights(path, offload)
    model = weights.pointer
    if llama.llama_model_has_encoder(model) or llama.llama_model_is_diffusion(model):
        raise ModelError("it is not a model that continues a text token by token")
    text = read_spec(weights.vocabulary, llama.llama_model_chat_template(model, None))
    LlamaCppTokenizer(text, weights.vocabulary).encode(_SAMPLE)
    context = llama.llama_model_n_ctx_train(model)
    if context < 3:
        raise ModelError(f"it claims a context of {context} tokens")

    phase = Phase(1, tuple(os.sched_getaffinity(0)), 2)
    caches: tuple[str, ...] = ()
    for kv in ("f16", "q8"):
        engine = LlamaCppEngine(weights, context=3, kv=kv, fingerprint="")
        if not engine.cache.memory:
            raise ModelError("it makes embeddings, not text")
        sequence = engine.open()
        for tokens in ([0, engine.vocabulary - 1], [0]):  # a prompt and a reply take different paths
            engine.step([Run(sequence, tokens, 1)], phase)
        caches += (kv,)
        config = {
            "context": context,
            "vocabulary": engine.vocabulary,
            "layers": llama.llama_model_n_layer(model),
            "recurrent": llama.llama_model_is_recurrent(model),
        }
        findings = Findings(config, llama.llama_model_size(model), text, caches)
        sys.stdout.buffer.write(msgspec.json.encode(findings) + b"\n")
        sys.stdout.flush()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    log = llama.llama_log_callback(_log)
    llama.llama_log_set(log, None)
    llama.llama_backend_init()
    try:
        main(Path(sys.argv[1]), Offload(sys.argv[2], int(sys.argv[3])))
    except EdgeError as error:
        sys.exit(str(error))
