"""The `rankwise` command, on the ranks of whichever launcher started it."""

import logging
import signal
import sys

from rankwise import _group, _native
from rankwise.errors import RankwiseError


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logging.basicConfig(format="rankwise: warning: %(message)s")
    try:
        if _native.launch() and _group.mpi_world() is None:
            from rankwise import distrib

            distrib.init("gloo")
        succeeded = _native.run_command(["rankwise", *sys.argv[1:]], _group.current())
    except RankwiseError as error:
        sys.exit(f"rankwise: error: {error}")
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
