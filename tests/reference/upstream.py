"""AudioCraft's own modules, loaded by path: importing the package would need all of its dependencies."""

import importlib.metadata
import importlib.util
import os
import sys

# AudioCraft calls torch.load with its defaults, which refuse dataclasses.
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"


def audiocraft(name):
    path = importlib.metadata.distribution("audiocraft").locate_file(f"audiocraft/utils/{name}.py")
    spec = importlib.util.spec_from_file_location(f"audiocraft_{name}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
