"""The `subito` command of an installed wheel, which starts the program that the wheel holds."""

import os
import signal
import subprocess
import sys
from pathlib import Path


def main() -> None:
    package = Path(__file__).parent
    root = package if (package / "bin").is_dir() else package.parents[1]  # Else, a build folder.
    if sys.platform == "win32":  # There, `execv` neither waits nor quotes.
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is for the program to act on.
        sys.exit(subprocess.call([root / "bin" / "subito.exe", *sys.argv[1:]]))
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(root / "bin" / "subito", ["subito", *sys.argv[1:]])


if __name__ == "__main__":
    main()
