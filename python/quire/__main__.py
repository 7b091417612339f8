"""The `quire` command, which becomes the program in the package."""

import os
import signal
import sys

from quire._server import PROGRAM


def main() -> None:
    for number in (
        signal.SIGPIPE,
        signal.SIGXFSZ,
    ):  # Python ignores them, and the program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    os.execv(PROGRAM, ["quire", *sys.argv[1:]])


if __name__ == "__main__":
    main()
