"""Builds kernels.ptx with NVRTC, which needs no GPU. With --check, only fails if the file is stale.

Either way it fails if the driver would be free to fuse a rounding away, if a kernel spills on sm_80 or sm_90, or if a
pass over a row has no 128-bit loads in the machine code for sm_90.
"""

import ctypes
import importlib.metadata
import re
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "src/sample/cuda"


def installed(package: str, path: str) -> Path:
    return Path(str(importlib.metadata.distribution(package).locate_file(f"nvidia/{path}")))


def load_nvrtc() -> ctypes.CDLL:
    folder = installed("nvidia-cuda-nvrtc-cu11", "cuda_nvrtc/lib")
    ctypes.CDLL(str(folder / "libnvrtc-builtins.so.11.8"), ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(folder / "libnvrtc.so.11.2"))


def compile_kernels(nvrtc: ctypes.CDLL, product: str, *options: str) -> tuple[bytes, str]:
    """The `product`, which is PTX or CUBIN, and the log."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), (FOLDER / "kernels.cu").read_bytes(), b"kernels.cu", 0, None, None)
    headers = [
        f"--include-path={path}" for path in (FOLDER, installed("nvidia-cuda-runtime-cu11", "cuda_runtime/include"))
    ]
    arguments = [option.encode() for option in ("--std=c++17", "--fmad=false", "-default-device", *headers, *options)]
    status = nvrtc.nvrtcCompileProgram(program, len(arguments), (ctypes.c_char_p * len(arguments))(*arguments))

    def fetch(name: str) -> bytes:
        nvrtc[f"nvrtcGet{name}Size"](program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{name}"](program, buffer)
        return buffer.raw

    log = fetch("ProgramLog").decode().rstrip("\0")
    if status != 0:
        sys.exit(log)
    return fetch(product), log


def machine_code(nvrtc: ctypes.CDLL, architecture: str) -> bytes:
    code, log = compile_kernels(nvrtc, "CUBIN", f"--gpu-architecture={architecture}", "--ptxas-options=--verbose")
    local_bytes = re.findall(r"(\d+) bytes (?:stack frame|spill)", log)
    if not local_bytes or any(count != "0" for count in local_bytes):
        sys.exit(f"the {architecture} build spills or uses local memory:\n{log}")
    print(f"{architecture}: no spills; registers: {', '.join(re.findall(r'Used (.+?) registers', log))}")
    return code


def check_loads(code: bytes) -> None:
    """Each pass is a copy of the reader: its 128-bit loads, and one 16-bit load that serves only a row's ends."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(code)
        file.flush()
        command = [str(installed("nvidia-cuda-nvdisasm", "cu13/bin/nvdisasm")), "--print-code", file.name]
        listing = subprocess.run(command, check=True, text=True, capture_output=True).stdout
    kernels = dict(re.findall(r"\n\.text\.(\w+):(.*?)(?=\n\.text\.|\Z)", listing, re.DOTALL))
    for name, wanted in ("draw", 4), ("draw_distinct", 4), ("draw_short", 2):
        passes, wide = (kernels[name].count(f" LDG.E.{width}") for width in ("U16", "128"))
        if passes == 0 or wide != wanted * passes:
            sys.exit(f"{name} has {passes} passes, and {wide} loads of 128 bits where it should have {wanted * passes}")
        print(f"sm_90: {name} has {wanted} loads of 128 bits in each of its passes, which number {passes}")


def main(check: bool) -> None:
    nvrtc = load_nvrtc()
    ptx = compile_kernels(nvrtc, "PTX", "--gpu-architecture=compute_70")[0].decode().rstrip("\0")
    if loose := re.search(r"\b(add|sub|mul)(\.ftz)?\.f32|\.approx\.|\.ftz\.", ptx):
        sys.exit(f"the PTX holds {loose[0]}, whose result is not pinned")
    machine_code(nvrtc, "sm_80")
    check_loads(machine_code(nvrtc, "sm_90"))
    path = FOLDER / "kernels.ptx"
    if not check:
        path.write_text(ptx)
    elif path.read_text() != ptx:
        sys.exit(f"{path.name} is stale: run launch/kernels")


if __name__ == "__main__":
    main("--check" in sys.argv[1:])
