#!/usr/bin/env python3
"""Checks and times rankwise on this machine's GPU, in under eight minutes, and writes one report.

It needs Python with torch, and installs nothing. Without a GPU it runs the same steps on a stand-in for the driver.
"""

import argparse
import contextlib
import importlib.util
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import TextIO

HERE = Path(__file__).resolve().parent
ALL_SECONDS = 465
PYTEST = [sys.executable, "-m", "pytest", "-ra", "-v", "--tb=short", "-p", "no:cacheprovider", "-p", "no:logging"]
PYTEST += ["--rootdir", str(HERE / "tests")]


class Report:
    def __init__(self, file: TextIO, folder: Path, environment: dict[str, str], start: float) -> None:
        self.file, self.folder, self.environment, self.start = file, folder, environment, start
        self.outcomes: dict[str, str] = {}

    def write(self, text: str) -> None:
        for out in sys.stdout, self.file:
            print(text, file=out, flush=True)

    def step(self, name: str, seconds: float, command: list[str], **variables: str) -> None:
        self.write(f"\n== {name}")
        began = time.monotonic()
        seconds = max(min(seconds, self.start + ALL_SECONDS - began), 0)
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            environment = self.environment | variables
            process = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdout=log, stderr=log, start_new_session=True
            )
            try:
                outcome = "passed" if process.wait(seconds) == 0 else "FAILED"
            except subprocess.TimeoutExpired:
                outcome = "FAILED, out of time"
            finally:
                end(process)
            log.seek(0)
            self.write(printed := log.read().rstrip())
        skipped = "".join(f", {count}" for count in re.findall(r"\d+ skipped", printed)[-1:])
        self.outcomes[name] = f"{outcome}{skipped} ({time.monotonic() - began:.0f} s)"


def end(process: "subprocess.Popen[bytes]") -> None:
    """Asks first, so that a torchrun among its children ends its ranks, which have sessions of their own."""
    for number in signal.SIGTERM, signal.SIGKILL:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(2)


def unpack_wheels(site: Path) -> None:
    """numpy's serves only a Python that has none, and only the version that it was made for."""
    has_numpy = importlib.util.find_spec("numpy") is not None
    for wheel in sorted((HERE / "wheels").glob("*.whl")):
        if wheel.name.startswith("numpy") and has_numpy:
            continue
        if wheel.name.startswith("numpy") and f"-cp3{sys.version_info.minor}-" not in wheel.name:
            sys.exit(f"error: install numpy, or pack this folder with PYTHON_VERSION=3.{sys.version_info.minor}")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)


def find_gpus() -> tuple[str, str]:
    """torch's version and the GPUs' names. It asks in another process, so that this one holds no GPU memory."""
    program = (
        "import torch; print(torch.__version__); "
        "print(', '.join(torch.cuda.get_device_name(each) for each in range(torch.cuda.device_count())))"
    )
    done = subprocess.run([sys.executable, "-c", program], text=True, capture_output=True)
    if done.returncode != 0:
        sys.exit(f"error: run this with a Python that has torch; {sys.executable} says:\n{done.stderr}")
    version, names = done.stdout.splitlines()[-2:]
    return version, names


def run_steps(report: Report, has_gpu: bool) -> None:
    """The limits of the steps that can fail the run add up to less than ALL_SECONDS."""
    tests = HERE / "tests"
    if not has_gpu:
        report.write("The driver and NCCL below are stand-ins, and no time below says anything of a GPU's.")
    report.step("rankwise doctor --gpu", 45 if has_gpu else 120, [sys.executable, "-m", "rankwise", "doctor", "--gpu"])
    report.step("tests", 240 if has_gpu else 290, [*PYTEST, str(tests)])
    report.step("timings", 50, [sys.executable, str(tests / "timings.py")])

    places = os.pathsep.join([os.environ.get("PATH", ""), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"])
    sanitizer = shutil.which("compute-sanitizer", path=places)
    for tool in "memcheck", "racecheck":
        name = f"compute-sanitizer {tool}"
        if not has_gpu or sanitizer is None:
            report.outcomes[name] = f"skipped, since there is no {'compute-sanitizer' if has_gpu else 'GPU'}"
            continue
        command = [sanitizer, "--tool", tool, "--error-exitcode", "1", *only_our_kernels(sanitizer)]
        command += ["--report-api-errors", "no"] if tool == "memcheck" else []
        # With torch's cache, a read past a tensor would still be inside an allocation.
        report.step(name, 60, [*command, *PYTEST, str(tests), "-k", "every_path"], PYTORCH_NO_CUDA_MEMORY_CACHING="1")

    name = "FlashInfer's timings"
    if not has_gpu or importlib.util.find_spec("flashinfer") is None:
        report.outcomes[name] = f"skipped, since there is no {'FlashInfer' if has_gpu else 'GPU'}"
        return
    # It may compile for minutes, or fail to, which is no fault of rankwise's.
    report.step(name, ALL_SECONDS, [sys.executable, str(tests / "timings.py"), "flashinfer"])
    report.outcomes[name] = report.outcomes[name].replace("FAILED", "incomplete")


def only_our_kernels(sanitizer: str) -> list[str]:
    """Older versions have another name for the option."""
    usage = subprocess.run([sanitizer, "--help"], text=True, capture_output=True).stdout
    option = "--kernel-name" if "--kernel-name" in usage else "--kernel-regex"
    return [option, "kns=draw", option, "kns=vae"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", nargs="?", type=Path, default=Path("gpu-report.txt"), help="default: %(default)s")
    path, start = parser.parse_args().report.resolve(), time.monotonic()
    version, gpus = find_gpus()
    try:
        file = path.open("w")
    except OSError as error:
        sys.exit(f"error: cannot write the report: {error}")
    with file, tempfile.TemporaryDirectory() as name:
        folder, environment = Path(name), dict(os.environ, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTHONUNBUFFERED="1")

        def put_first(variable: str, place: Path) -> None:
            environment[variable] = os.pathsep.join(filter(None, [str(place), environment.get(variable)]))

        unpack_wheels(folder / "site")
        put_first("PYTHONPATH", folder / "site")
        if not gpus:
            put_first("LD_LIBRARY_PATH", HERE / "stand-in")
            environment["RANKWISE_STAND_IN"] = environment["RANKWISE_NCCL"] = str(HERE / "stand-in/libcuda.so")
        report = Report(file, folder, environment, start)
        place = gpus or "EMULATED: torch finds no GPU, so the kernels' source runs on the CPU"
        report.write(f"rankwise {(HERE / 'version').read_text().strip()}")
        report.write(f"Python {platform.python_version()}, torch {version}\n{place}")
        run_steps(report, bool(gpus))
        report.write(f"\n== summary, after {time.monotonic() - start:.0f} s\n{place}")
        for step, outcome in report.outcomes.items():
            report.write(f"{step}: {outcome}")
    print(f"The report is in {path}")
    return any("FAILED" in outcome for outcome in report.outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
