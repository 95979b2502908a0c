"""Python in processes of its own, under a launcher and a deadline."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1", "-n"]


def run(launcher, *arguments, ranks=2, fails=False, **variables):
    """Returns all that it printed."""
    here = Path(__file__).parent
    path = os.pathsep.join([str(here), str(here.parents[1] / "tests/reference"), os.environ.get("PYTHONPATH", "")])
    variables = {"PYTHONPATH": path} | variables
    if launcher == "torchrun":
        words = ["--standalone", "--nproc-per-node", str(ranks), *map(str, arguments)]
        code, *streams = _fork(_torchrun, [words], variables)
        printed = "".join(streams)
    else:
        start = {"alone": [], "mpirun": [*MPIRUN, ranks]}[launcher]
        command = ["timeout", "--kill-after=5", "600", *map(str, start), sys.executable, *map(str, arguments)]
        output = {"text": True, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, env=_environment(variables), **output)
        code, printed = None if done.returncode in (124, 137) else done.returncode, done.stdout
    assert code is not None, f"it hung:\n{printed}"
    assert (code != 0) == fails, printed
    return printed


def _environment(variables):
    return os.environ | {"OMP_NUM_THREADS": "1"} | variables


def _torchrun(words):
    """The command itself, which only needs torch imported. Its ranks are new interpreters, as ever."""
    from torch.distributed.run import main

    main(words)


def on_ranks(launcher, function, *arguments, **options):
    """Calls a function of a test module."""
    module = function.__module__
    Path("job.py").write_text(f"import {module}; {module}.{function.__name__}(*{arguments!r})")
    return run(launcher, "job.py", **options)


def _in_fork(function, arguments, variables, log):
    import torch

    os.environ.clear()
    os.environ.update(variables)
    torch.set_num_threads(1)
    for stream, name in (sys.stdout, "printed"), (sys.stderr, "errors"):
        with open(log / name, "w") as file:
            os.dup2(file.fileno(), stream.fileno())
    function(*arguments)


def _fork(function, arguments, variables):
    """Returns the exit code, which is None if it hung, and both streams."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "torch", "torch._dynamo"])  # an optimizer imports the last
    with tempfile.TemporaryDirectory() as log:
        process = context.Process(target=_in_fork, args=(function, arguments, _environment(variables), Path(log)))
        process.start()
        process.join(600)
        code = process.exitcode
        process.terminate()  # torchrun then ends its ranks
        process.join(60)
        process.kill()
        return code, *(Path(log, name).read_text() for name in ("printed", "errors"))


def in_fork(function, *arguments, **variables):
    """Calls a function in a process of its own, which has imported torch and done nothing with it. Returns its output.

    It starts seconds sooner than `on_ranks`, but does not end through the interpreter's exit.
    """
    code, printed, errors = _fork(function, arguments, variables)
    assert code == 0, f"it {'hung' if code is None else 'failed'}:\n{printed}\n{errors}"
    return printed


def _as_rank(rank, ranks, meeting, function, arguments):
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=ranks)
    function(*arguments)
    dist.barrier()


def fork_ranks(ranks, function, *arguments):
    """Ranks that share this process's imports, which cost seconds. It must not have run torch on several threads."""
    from torch.multiprocessing import start_processes

    meeting = Path(tempfile.mkdtemp(dir=Path.cwd())) / "meeting"
    start_processes(_as_rank, (ranks, meeting, function, arguments), ranks, start_method="fork")
