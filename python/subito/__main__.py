"""The `subito` command of an installed wheel, which starts the program that the wheel holds."""

import os
import signal
import subprocess
import sys

from subito import _layout


def main() -> None:
    if sys.argv[1:2] == ["bench"]:  # `--compare` is to find this environment's ONNX Runtime.
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    if sys.platform == "win32":  # There, `execv` neither waits nor quotes.
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is for the program to act on.
        sys.exit(subprocess.call([_layout.ROOT / "bin" / "subito.exe", *sys.argv[1:]]))
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(_layout.ROOT / "bin" / "subito", ["subito", *sys.argv[1:]])


if __name__ == "__main__":
    main()
