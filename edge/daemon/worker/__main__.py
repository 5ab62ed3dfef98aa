"""The worker's process. Its one argument is the descriptor of its end of the pipe."""

import ctypes
import faulthandler
import os
import resource
import signal
import sys
import warnings
from multiprocessing.connection import Connection

from edge.daemon import logs
from edge.daemon.worker.loader import Loader
from edge.daemon.worker.worker import Worker

_PR_SET_PDEATHSIG = 1


def main(loader: Loader) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)  # die with the daemon, even if hung
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would hold prompts, and delay the restart
    faulthandler.enable()
    for number in (signal.SIGINT, signal.SIGHUP):  # only the daemon handles these
        signal.signal(number, signal.SIG_IGN)
    logs.start()
    warnings.filterwarnings("ignore", module="PIL")  # or any sender of damaged images could fill the log
    descriptor = int(sys.argv[-1])
    os.set_inheritable(descriptor, False)
    Worker(Connection(descriptor), loader).run()
    os._exit(0)  # without waiting for a download's threads, or for a driver


if __name__ == "__main__":
    main(Loader())
