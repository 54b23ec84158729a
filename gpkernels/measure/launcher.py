"""Starting a child process that cannot outlive its parent. An orphan would disturb the next run's timings."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def start_process(
    command: Sequence[Any], *, stop_signal: int = signal.SIGKILL, always_signal: bool = False, **options: Any
) -> Iterator[subprocess.Popen[Any]]:
    """Run `command` in its own session, so that Ctrl-C reaches only this process and one signal stops its whole tree.

    Args:
        command: The program and its arguments. Its stdin is a pipe from this process.
        stop_signal: Sent to the child's process group if the child is still running when the context exits. The
            context then waits for the child.
        always_signal: Send `stop_signal` even if the child has exited, to stop any processes that it left running.
        **options: Passed to `subprocess.Popen`.
    """
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options) as child:
        try:
            yield child
        finally:
            if always_signal or child.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, stop_signal)
                child.wait()


def stop_with_parent(stop_signal: int = signal.SIGKILL) -> None:
    """In a child of `start_process`, send `stop_signal` to its process group once the parent exits.

    The parent holds the child's stdin open and never writes, so a read returns only when the parent is gone.
    """
    parent_pipe_fd = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait_for_parent() -> None:
        os.read(parent_pipe_fd, 1)
        os.killpg(0, stop_signal)

    threading.Thread(target=wait_for_parent, daemon=True).start()
