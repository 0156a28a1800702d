"""Kills the processes whose ids are its arguments, and their descendants, when its stdin closes.

Ray's two agents would otherwise outlive a killed driver by a minute, trying to report its death.
"""

import contextlib
import sys
import threading

import psutil

POLL_SECONDS = 1


def main(process_ids: list[int]) -> None:
    roots, descendants = list(map(psutil.Process, process_ids)), set[psutil.Process]()
    (stdin_reader := threading.Thread(target=sys.stdin.read)).start()
    while stdin_reader.is_alive():
        for root in roots:
            with contextlib.suppress(psutil.Error):
                descendants |= {root, *root.children(recursive=True)}
        stdin_reader.join(POLL_SECONDS)
    for process in descendants:
        with contextlib.suppress(psutil.Error):
            process.kill()  # which first checks that the id has not been reused


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])))
