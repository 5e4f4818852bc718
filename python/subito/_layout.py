"""Where the package's programs and libraries lie."""

from pathlib import Path

_PACKAGE = Path(__file__).parent

# A wheel's package has the layout of the build folder, which has the package in `python`.
ROOT = _PACKAGE if (_PACKAGE / "bin").is_dir() else _PACKAGE.parents[1]
