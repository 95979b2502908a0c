"""Python imports this as it starts, in the processes that tests start with this folder on their path.

A third of the CPU time that it takes to import torch and exit goes to looking for cycles among torch's objects.
"""

import atexit
import gc
import os

gc.set_threshold(100_000)
# Frozen objects are never finalised, so tests of what happens at exit set this variable.
if "COLLECT_AT_EXIT" not in os.environ:
    atexit.register(gc.freeze)
