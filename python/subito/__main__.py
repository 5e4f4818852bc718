"""The `subito` command of an installed wheel, which starts the program that the wheel holds."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    package = Path(__file__).parent
    root = package if (package / "bin").is_dir() else package.parents[1]  # Else, a build folder.
    os.execv(root / "bin" / "subito", ["subito", *sys.argv[1:]])


if __name__ == "__main__":
    main()
