"""Builds the tests' library of custom operators."""

from programs import ROOT, run

DOMAIN = "test.custom"


def build(folder, for_gpu=False):
    compiler = ["nvcc", "-x", "cu", "-arch=native", "-Xcompiler"] if for_gpu else ["c++"]
    source, library = ROOT / "tests/ort/custom_operators.cpp", folder / "libcustom.so"
    run(*compiler, "-fPIC", "-std=c++20", "-shared", f"-I{ROOT}/src", source, "-o", library)
    return library
