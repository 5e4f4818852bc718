"""The installed library, the wheel, and the examples that use them."""

import json
import os
import re
import shlex
import shutil
import sys
import tempfile

import numpy as np
import onnxruntime
import pytest

import subito
from programs import BUILD, COMPAT, EXAMPLE, ROOT, run
from test_c_api import RELEASES, headers, installed

EXAMPLES = ROOT / "examples"
BUILD_TIME = 1800


def assert_example_ran(done):
    """Each example runs the model on halves, and prints the first element of the result."""
    x = np.full((1, 80, 100), 0.5, np.float32)
    expected = onnxruntime.InferenceSession(EXAMPLE).run(None, {"x": x})[0].flat[0]
    printed = float(re.search(r"starting with (\S+)", done.stdout)[1])
    assert printed == pytest.approx(expected, abs=1e-2 if subito.get_device() == "GPU" else 1e-5)


@pytest.fixture(scope="module", params=["shared", pytest.param("static", marks=pytest.mark.heavy)])
def prefix(request, tmp_path_factory):
    """An installation, which has been moved since. The static one is for the CPU alone."""
    build = BUILD
    if request.param == "static":
        build = ROOT / "build-static"
        flags = ["-DBUILD_SHARED_LIBS=OFF", "-DSUBITO_CUDA=OFF", "-DSUBITO_TESTS=OFF"]
        run("cmake", "-S", ROOT, "--preset", "release", "-B", build, *flags)
        run("cmake", "--build", build, timeout=BUILD_TIME)
    folder = tmp_path_factory.mktemp(request.param)
    run("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def pkg_config_path(prefix):
    return next(prefix.rglob("subito.pc")).parent


def test_cmake_example(prefix, tmp_path):
    run("cmake", "-S", EXAMPLES / "cpp", "-B", tmp_path, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert_example_ran(run(tmp_path / "example", EXAMPLE))


def test_pkg_config(prefix, tmp_path):
    folder = pkg_config_path(prefix)
    flags = shlex.split(
        run("pkg-config", "--cflags", "--libs", "subito", PKG_CONFIG_PATH=folder).stdout
    )
    run("c++", "-std=c++20", EXAMPLES / "cpp" / "main.cpp", *flags, cwd=tmp_path)
    assert_example_ran(run(tmp_path / "a.out", EXAMPLE, LD_LIBRARY_PATH=None))


@pytest.mark.parametrize("finder", ["cmake", "pkg-config"])
def test_a_project_for_onnx_runtime_builds_against_subito(prefix, finder, tmp_path):
    include = installed(RELEASES[-1]) / "include"
    (tmp_path / "app.c").write_text(
        "#include <onnxruntime_c_api.h>\n#include <stdio.h>\n"
        "int main(void) { puts(OrtGetApiBase()->GetApi(ORT_API_VERSION)->GetBuildInfoString()); }"
    )
    if finder == "cmake":
        (tmp_path / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.22)\nproject(app C)\nadd_executable(app app.c)\n"
            "find_package(onnxruntime 1.20 REQUIRED)\n"
            "target_link_libraries(app onnxruntime::onnxruntime)\n"
        )
        configure = "cmake", ".", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}"
        assert "onnxruntime_INCLUDE_DIR" in run(*configure, status=1, cwd=tmp_path).stderr
        run(*configure, f"-DCMAKE_INCLUDE_PATH={include}", cwd=tmp_path)
        run("cmake", "--build", tmp_path)
    else:
        folder = next(prefix.rglob("libonnxruntime.pc")).parent
        where = f"--define-variable=includedir={include}/onnxruntime/core/session"
        flags = run(
            "pkg-config", where, "--cflags", "--libs", "libonnxruntime", PKG_CONFIG_PATH=folder
        )
        run("cc", "app.c", "-o", "app", *shlex.split(flags.stdout), cwd=tmp_path)
    assert run(tmp_path / "app", LD_LIBRARY_PATH=None).stdout.startswith("Subito ")


def test_cpp17_gets_one_message():
    check = "c++", "-std=c++17", "-fsyntax-only", "-xc++", ROOT / "include/subito/subito.h"
    errors = re.findall(r": error: (.*)", run(*check, status=1).stderr)
    assert len(errors) == 1 and "needs C++20" in errors[0]


def test_no_binary_looks_for_libraries_in_the_current_folder():
    for file in (BUILD / "bin/subito", BUILD / "lib/libsubito.so", COMPAT / "libonnxruntime.so.1"):
        for folders in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", run("readelf", "-d", file).stdout):
            assert all(folder.startswith(("/", "$ORIGIN")) for folder in folders.split(":")), file


def test_the_installed_command(prefix):
    command = prefix / "bin" / "subito"
    assert "output y" in run(command, "run", EXAMPLE).stdout
    mapped = run(command, "exec", "cat", "/proc/self/maps").stdout
    assert re.search(rf"{re.escape(str(prefix))}/.*/libonnxruntime\.so\.1", mapped)


def test_the_library_exports_only_its_own_names():
    listing = run("nm", "-DC", "--defined-only", BUILD / "lib" / "libsubito.so").stdout
    names = [line.split(maxsplit=2)[2] for line in listing.splitlines()]
    assert names and all(re.match(r"((typeinfo|vtable).* for )?subito::", name) for name in names)


def test_the_drop_in_library_needs_only_the_systems():
    listing = run("readelf", "-d", BUILD / "compat" / "libonnxruntime.so.1").stdout
    needed = set(re.findall(r"NEEDED.*\[(?:lib)?([\w+]+)", listing))
    assert "c" in needed and needed <= {"c", "dl", "gcc_s", "ld", "m", "pthread", "stdc++"}


def test_the_vcpkg_port_has_our_version():
    manifest = json.loads((ROOT / "ports" / "subito" / "vcpkg.json").read_text())
    assert manifest["version"] == subito.__version__


@pytest.mark.heavy
def test_a_program_links_against_the_vcpkg_port(tmp_path):
    """Each dependency's port is an empty one, so the system's copy is used."""
    if not shutil.which("micromamba"):
        pytest.skip("vcpkg comes from conda-forge: install micromamba")
    tool = tmp_path / "tool"
    run("micromamba", "create", "-qyp", tool, "--override-channels", "-c", "conda-forge", "vcpkg")
    overlay = tmp_path / "overlay"
    manifest = json.loads((ROOT / "ports" / "subito" / "vcpkg.json").read_text())
    for name in (it for it in manifest["dependencies"] if isinstance(it, str)):
        (overlay / name).mkdir(parents=True)
        (overlay / name / "vcpkg.json").write_text(json.dumps({"name": name, "version": "0"}))
        (overlay / name / "portfile.cmake").write_text("set(VCPKG_POLICY_EMPTY_PACKAGE enabled)")
    run(
        *(tool / "bin" / "vcpkg", "install", "subito[cuda]" if shutil.which("nvcc") else "subito"),
        *(f"--overlay-ports={it}" for it in (ROOT / "ports", overlay)),
        *("--triplet=x64-linux-release", "--host-triplet=x64-linux-release"),
        *("--disable-metrics", "--no-downloads", "--binarysource=clear"),
        cwd=tmp_path,
        timeout=BUILD_TIME,
        VCPKG_ROOT=tool / "share" / "vcpkg",
        VCPKG_FORCE_SYSTEM_BINARIES=1,
        VCPKG_MAX_CONCURRENCY=len(os.sched_getaffinity(0)),
    )
    toolchain = tool / "share" / "vcpkg" / "scripts" / "buildsystems" / "vcpkg.cmake"
    flags = f"-DCMAKE_TOOLCHAIN_FILE={toolchain}", "-DVCPKG_TARGET_TRIPLET=x64-linux-release"
    run("cmake", "-S", EXAMPLES / "cpp", "-B", tmp_path / "example", "-GNinja", *flags)
    run("cmake", "--build", tmp_path / "example")
    assert_example_ran(run(tmp_path / "example" / "example", EXAMPLE))
    prefix = tool / "share" / "vcpkg" / "installed" / "x64-linux-release"
    mapped = run(prefix / "tools" / "subito" / "subito", "exec", "cat", "/proc/self/maps").stdout
    assert f"{prefix}/lib/subito/compat/libonnxruntime.so.1" in mapped


def test_python_example():
    assert_example_ran(run(sys.executable, EXAMPLES / "python" / "run_model.py"))


@pytest.mark.heavy
def test_qt_example(prefix, tmp_path):
    variables = {"PKG_CONFIG_PATH": pkg_config_path(prefix), "cwd": tmp_path}
    run("qmake6", EXAMPLES / "qt" / "placement.pro", **variables)
    run("make", **variables)
    shown = run(tmp_path / "placement", "--print", EXAMPLE, QT_QPA_PLATFORM="offscreen").stdout
    cause = subito.why_cuda_is_unusable() or any(prefix.rglob("libsubito.a"))
    assert shown.startswith(f"The model ran on {'cpu' if cause else 'cuda:0'} in")
    assert ("CUDA" in shown) == bool(cause)


@pytest.mark.heavy
def test_qt_example_through_the_c_api(tmp_path):
    """As it is built on Windows."""
    include = headers(RELEASES[-1]).removeprefix("-isystem")
    settings = "CONFIG+=c_api", f"ORT_INCLUDE={include}", f"SUBITO_COMPAT={COMPAT}"
    run("qmake6", EXAMPLES / "qt" / "placement.pro", *settings, cwd=tmp_path)
    run("make", cwd=tmp_path)
    shown = run(tmp_path / "placement", "--print", EXAMPLE, QT_QPA_PLATFORM="offscreen").stdout
    cause = subito.why_cuda_is_unusable()
    assert shown.startswith(f"The model ran on {'cpu' if cause else 'cuda:0'} in")
    assert ("CUDA is not usable" in shown) == bool(cause)


@pytest.mark.heavy
@pytest.mark.parametrize("script", ["batch_inference.py", "serve_model.py"])
def test_ray_examples(script):
    # Namespaces of its own give Ray only loopback, and end all of its processes with it.
    isolate = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
    with_loopback = ["sh", "-c", 'ip link set lo up && "$@"', "sh"]
    with tempfile.TemporaryDirectory() as folder:  # Short, as the path of a socket must be.
        done = run(
            *isolate,
            *with_loopback,
            sys.executable,
            EXAMPLES / "ray" / script,
            timeout=600,
            RAY_USAGE_STATS_ENABLED=0,
            RAY_TMPDIR=folder,
            RAY_OVERRIDE_RESOURCES='{"CPU": 4}',
        )
    assert_example_ran(done)


@pytest.mark.heavy
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_install_into_a_new_environment(source, tmp_path):
    def outside(*command):
        return run(*command, cwd=tmp_path, timeout=BUILD_TIME, PYTHONPATH=None)

    outside(sys.executable, "-m", "venv", "new env")
    python, command = (tmp_path / "new env" / "bin" / name for name in ("python", "subito"))
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        outside(python, "-m", "pip", "wheel", "--no-deps", ROOT)
        (wheel,) = tmp_path.glob("subito_rt-*.whl")
        assert wheel.stat().st_size < 15e6
        package = f"{wheel}[cuda13]"
    outside(python, "-m", "pip", "install", package)

    assert_example_ran(outside(python, EXAMPLES / "python" / "run_model.py"))
    assert "output y" in outside(command, "run", EXAMPLE).stdout
    switched = (
        "import onnxruntime; print(onnxruntime.get_build_info(), open('/proc/self/maps').read())"
    )
    printed = outside(command, "exec", "--", python, "-c", switched).stdout
    assert printed.startswith("Subito ")
    for library in re.findall(r"/.*/lib(?:subito|onnxruntime|fmt|hwy|re2|utf8proc).*", printed):
        assert library.startswith(str(tmp_path))
