"""Runs this folder's functions for the Rust tests, each in a fork, so that torch is imported only once.

It reads lines of `module.function folder`, and answers each with `answer: `, then the exit code and the output as JSON.
"""

import importlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile

DEADLINE = 300


def call(function, folder, log):
    os.chdir(folder)
    for stream in sys.stdout, sys.stderr:
        os.dup2(log.fileno(), stream.fileno())
    module, name = function.split(".")
    getattr(importlib.import_module(module), name)()


if __name__ == "__main__":
    signal.alarm(DEADLINE)
    import torch  # noqa: F401

    signal.alarm(0)
    for line in sys.stdin:
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            arguments = (*line.rstrip("\n").split(" ", 1), log)
            process = multiprocessing.get_context("fork").Process(target=call, args=arguments)
            process.start()
            process.join(DEADLINE)
            code = process.exitcode
            process.kill()
            log.seek(0)
            print("answer:", json.dumps([code, log.read()]), flush=True)
