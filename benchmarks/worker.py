"""A contender's process.

Between its rounds it is stopped, with all its children. Otherwise it would prefetch during another's round, which
would slow the other down and give itself a start.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Self

import psutil

from benchmarks.cases import MEMORY, Contender, Figures

REPOSITORY = Path(__file__).parent.parent
# No library may look for a cloud, report anything or use a GPU, and each may cache its byte code.
_ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY": "false",
    "CUDA_VISIBLE_DEVICES": "",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "PYTHONDONTWRITEBYTECODE": "",
}


class WorkerError(Exception):
    pass


class Worker:
    def __init__(self, contender: Contender, seconds: float) -> None:
        self._contender, self._seconds = contender, seconds
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def round(self) -> Figures:
        try:
            if self._process is None:
                self._start()
            self._signal(signal.SIGCONT)
            self._pipe.send(True)
            reply = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._log.seek(0)
            reply = f"The process died.\n{self._log.read().decode(errors='replace')[-2000:]}"
        if isinstance(reply, str):
            raise WorkerError(reply)
        self._signal(signal.SIGSTOP)
        figures = reply | {MEMORY: self._peak_bytes() / 1e6}
        if self._contender.fresh:
            self.close()
        return figures

    def close(self) -> None:
        if self._process is not None:
            self._pipe.close()
            self._signal(signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self._signal(signal.SIGTERM)
            self._process.wait()
            self._process = None
            self._log.close()

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                cwd=REPOSITORY,
                env=os.environ | _ENVIRONMENT,
                process_group=0,
            )
        self._pipe.send((self._contender.measure, self._seconds))

    def _signal(self, number: int) -> None:
        assert self._process
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def _peak_bytes(self) -> int:
        """The process's highest resident size, and what its children now hold that is not shared."""
        assert self._process
        total = peak_bytes(self._process.pid)
        for child in psutil.Process(self._process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                total += child.memory_full_info().uss
        return total


def peak_bytes(pid: int) -> int:
    # getrusage would not do: its peak is inherited from the parent.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024


def _serve(pipe: Connection) -> None:
    with suppress(EOFError, ConnectionError):
        measure, seconds = pipe.recv()
        with closing(measure(seconds)) as rounds:
            while pipe.recv():
                try:
                    reply = next(rounds)
                except Exception:
                    reply = traceback.format_exc()
                pipe.send(reply)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
