"""Running processes side by side."""

import os
import subprocess
import sys
from contextlib import ExitStack

from framework_data import PATIENCE

ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}


def run_together(*commands, **variables):
    """Run the commands with these environment variables. All must succeed, and none is left running."""
    with ExitStack() as stack:
        processes = []
        for command in commands:
            process = subprocess.Popen(list(map(str, command)), env=os.environ | ENVIRONMENT | variables)
            processes.append(stack.enter_context(process))
            stack.callback(process.terminate)
        for process in processes:
            assert process.wait(PATIENCE) == 0
