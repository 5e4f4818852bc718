"""The build for glibc 2.28, which runs natively."""

import re
import sys

import pytest

from targets import EXAMPLE, ROOT, TOOLS, example_answer, run

SYSROOT = TOOLS / "manylinux/x86_64-conda-linux-gnu/sysroot"


def test_the_command_runs_on_glibc_2_28(target):
    loader = SYSROOT / "lib64/ld-linux-x86-64.so.2"
    folders = f"{SYSROOT}/lib64:{TOOLS}/manylinux/lib"  # The second is for libgcc_s.
    assert "version 2.28" in run(loader, SYSROOT / "lib64/libc.so.6")
    command = loader, "--library-path", folders, target.build / "bin/subito"
    assert "output y" in run(*command, "run", EXAMPLE)


@pytest.fixture(scope="module")
def site(target, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (wheel,) = (target.build / "wheel").glob("*-cp312-abi3-manylinux_2_28_x86_64.whl")
    options = "--no-deps", "--no-index", "--python-version=3.12", "--target", folder
    run(sys.executable, "-m", "pip", "install", *options, wheel)
    return folder


def python(site, *arguments):
    """Python 3.12, with the wheel, and the NumPy that was installed for it."""
    path = f"{site}:{TOOLS}/manylinux-site"
    return run(TOOLS / "manylinux-python3.12/bin/python", *arguments, PYTHONPATH=path, cwd=site)


def test_the_wheel_runs_a_model(site):
    printed = python(site, ROOT / "examples/python/run_model.py")
    assert float(re.search(r"starting with (\S+)", printed)[1]) == example_answer()
    assert "output y" in python(site, "-m", "subito", "run", EXAMPLE)


def test_the_wheel_searches_only_relative_folders(site):
    for file in [*site.rglob("*.so*"), site / "subito/bin/subito"]:
        (folders,) = re.findall(r"R(?:UN)?PATH.*\[(.*)\]", run("readelf", "-d", file))
        assert all(it.startswith("$ORIGIN") for it in folders.split(":")), file


def test_exceptions_cross_between_copies_of_libstdcxx(site):
    program = """import subito
try: subito.InferenceSession("missing.onnx")
except subito.errors.NoSuchFile as error: print("caught", error)"""
    assert re.match(r"caught .*missing\.onnx", python(site, "-c", program))
