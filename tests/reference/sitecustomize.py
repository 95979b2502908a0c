"""Python imports this as it starts, in the processes that tests start with this folder on their path.

A third of the CPU time that it takes to import torch and exit goes to looking for cycles among torch's objects.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
