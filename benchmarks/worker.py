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
import time
import traceback
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Self

import psutil

from benchmarks.cases import BUSY, MEMORY, Contender, Figures

REPOSITORY = Path(__file__).parent.parent
# No library may look for a cloud, report anything or use a GPU, and each may cache its byte code.
_ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY": "false",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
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
        self._cpu = 0.0  # Seconds, up to the end of the last round.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def round(self) -> Figures:
        if self._process is None:
            self._start()
        start = time.perf_counter()
        try:
            self._signal(signal.SIGCONT)
            self._pipe.send(True)
            reply = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._log.seek(0)
            reply = f"The process died.\n{self._log.read().decode(errors='replace')[-2000:]}"
        if isinstance(reply, str):
            raise WorkerError(reply)
        self._signal(signal.SIGSTOP)
        elapsed = time.perf_counter() - start
        cpu, peak = self._usage()
        figures, self._cpu = {BUSY: (cpu - self._cpu) / elapsed, MEMORY: peak / 1e6} | reply, cpu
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
        self._cpu = 0.0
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

    def _usage(self) -> tuple[float, int]:
        """CPU seconds so far, and the process's highest resident size plus what its children hold unshared."""
        assert self._process
        process = psutil.Process(self._process.pid)
        # getrusage would not do: its peak is inherited from the parent.
        peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0])
        cpu = sum(process.cpu_times()[:4])
        for child in process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                cpu, peak = cpu + sum(child.cpu_times()[:4]), peak + child.memory_full_info().uss
        return cpu, peak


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
