"""Runs mutations until one ends the process. It writes each one's description, and then its outcome.

Usage: worker.py CORE FIRST END, or worker.py CORE overrun. EDGE_HOME is its scratch folder.
"""

import faulthandler
import json
import os
import shutil
import sys
from pathlib import Path

from tools.stress.mutants import sanitized_core

TIMEOUT = 60  # seconds, after which a mutation counts as a hang


def overrun() -> None:
    """A real step, whose buffer of logits is 64 bytes too short."""
    import edge
    from edge.engines.memory import HostMemory
    from edge.engines.native import NativeEngine
    from edge.models.ops import Buffer
    from tools.stress.small_models import FOLDER

    model = edge.load(FOLDER / "q4_0.gguf", gpu="off", threads=1)
    assert isinstance(model.engine, NativeEngine)
    program = model.engine.program
    short = HostMemory().zeros(program.logits[0].nbytes - 64)
    program.bind(Buffer.LOGITS, short)
    model.logits([1])


def run(numbers: range) -> None:
    from tools.stress.mutants import trial
    from tools.stress.small_models import FOLDER

    home = Path(os.environ["EDGE_HOME"])
    for number in numbers:
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(parents=True)
        mutant = trial.make(number, FOLDER, home)
        print(
            json.dumps([mutant.format, mutant.kind, f"{mutant.change}, with {mutant.keywords}"]), flush=True
        )
        faulthandler.dump_traceback_later(TIMEOUT, exit=True)
        print(json.dumps(trial.outcome(mutant)), flush=True)
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    core, *arguments = sys.argv[1:]
    sanitized_core.install(Path(core))
    if arguments == ["overrun"]:
        overrun()
    else:
        run(range(*map(int, arguments)))
