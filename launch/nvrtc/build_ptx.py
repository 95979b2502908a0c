"""Builds kernels.ptx with NVRTC, which needs no GPU. With --check, only fails if the file is stale.

Either way it fails if a kernel spills on sm_80 or sm_90, or if the driver would be free to fuse a rounding away.
"""

import ctypes
import importlib.metadata
import re
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "src/sample/cuda"
OPTIONS = ["--std=c++17", "--fmad=false", f"--include-path={FOLDER}"]


def load_nvrtc() -> ctypes.CDLL:
    folder = Path(str(importlib.metadata.distribution("nvidia-cuda-nvrtc-cu11").locate_file("nvidia/cuda_nvrtc/lib")))
    ctypes.CDLL(str(folder / "libnvrtc-builtins.so.11.8"), ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(folder / "libnvrtc.so.11.2"))


def compile_kernels(nvrtc: ctypes.CDLL, *options: str) -> tuple[str, str]:
    """The PTX and the log."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), (FOLDER / "kernels.cu").read_bytes(), b"kernels.cu", 0, None, None)
    arguments = [option.encode() for option in (*OPTIONS, *options)]
    status = nvrtc.nvrtcCompileProgram(program, len(arguments), (ctypes.c_char_p * len(arguments))(*arguments))

    def fetch(name: str) -> str:
        nvrtc[f"nvrtcGet{name}Size"](program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{name}"](program, text)
        return text.value.decode()

    if status != 0:
        sys.exit(fetch("ProgramLog"))
    return fetch("PTX"), fetch("ProgramLog")


def main(check: bool) -> None:
    nvrtc = load_nvrtc()
    ptx, _ = compile_kernels(nvrtc, "--gpu-architecture=compute_70")
    if loose := re.search(r"\b(add|sub|mul)(\.ftz)?\.f32|\.approx\.|\.ftz\.", ptx):
        sys.exit(f"the PTX holds {loose[0]}, whose result is not pinned")
    for architecture in ("sm_80", "sm_90"):
        _, log = compile_kernels(nvrtc, f"--gpu-architecture={architecture}", "--ptxas-options=--verbose")
        local_bytes = re.findall(r"(\d+) bytes (?:stack frame|spill)", log)
        if not local_bytes or any(count != "0" for count in local_bytes):
            sys.exit(f"the {architecture} build spills or uses local memory:\n{log}")
        print(f"{architecture}: no spills; registers: {', '.join(re.findall(r'Used (.+?) registers', log))}")
    path = FOLDER / "kernels.ptx"
    if not check:
        path.write_text(ptx)
    elif path.read_text() != ptx:
        sys.exit(f"{path.name} is stale: run launch/kernels")


if __name__ == "__main__":
    main("--check" in sys.argv[1:])
