"""A request for embeddings or for reranking, in the worker."""

import pickle
import threading
from collections.abc import Callable, Sequence

from edge.daemon.worker.messages import Open, Output, Report
from edge.protocol.errors import for_client
from edge.protocol.reply import Usage, Vectors
from edge.runtime.model import Model


class EncoderTask:
    """It has the methods of a `Task`. The whole result is sent at once."""

    def __init__(self, command: Open, model: Model, send: Callable[[Report], None]) -> None:
        self.number, self.model_id = command.number, command.model_id
        self.cancelled = threading.Event()
        self._model, self._send = model, send
        texts, options = pickle.loads(command.request)
        encoder, truncate = model.require_encoder(), command.options["truncate"]
        if (query := options.get("query")) is None:
            self._job = encoder.embedding(texts, options.get("prefix"), options.get("dimensions"), truncate)
        else:
            self._job = encoder.reranking(query, texts, truncate)

    @staticmethod
    def step(tasks: Sequence["EncoderTask"]) -> None:
        tasks[0]._model.step_encoder([task._job for task in tasks if not task.cancelled.is_set()])

    def send_output(self, failure: Exception | None = None) -> bool:
        job = self._job
        if failure:
            self._send(Output(self.number, for_client(failure)))
        elif job.finished or self.cancelled.is_set():
            usage = Usage(sum(len(text.tokens) for text in job.texts), 0, 0)
            reason, vectors = ("stop", job.result().tolist()) if job.finished else ("cancelled", [])
            whole = Vectors("", [], reason, usage, engine="native", vectors=vectors, truncated=job.truncated)
            self._send(Output(self.number, whole))
        else:
            return False
        return True

    def close(self) -> None:
        """It holds nothing of the engine between steps."""
