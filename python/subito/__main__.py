"""The `subito` command of an installed wheel, which starts the program that the wheel holds."""

import os
import signal
import sys

from subito import _layout


def main() -> None:
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if sys.argv[1:2] == ["bench"]:  # `--compare` is to find this environment's ONNX Runtime.
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    os.execv(_layout.ROOT / "bin" / "subito", ["subito", *sys.argv[1:]])


if __name__ == "__main__":
    main()
