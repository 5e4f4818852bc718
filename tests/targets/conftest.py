"""Tests of the builds for other systems. `./dev test --target` prepares and runs them."""

import pytest

from targets import Target


def pytest_addoption(parser):
    parser.addoption("--target", choices=["windows", "aarch64", "manylinux"], required=True)
    parser.addoption("--quick", action="store_true", help="take one in ten of ONNX's cases")


def pytest_ignore_collect(collection_path, config):
    wanted = {"test_every_system", f"test_{config.getoption('target')}"}
    return collection_path.name.startswith("test_") and collection_path.stem not in wanted


@pytest.fixture(scope="session")
def target(request):
    return Target(request.config.getoption("target"))


@pytest.fixture
def folder(tmp_path):
    """Its name has spaces, and letters that no single code page of Windows holds."""
    path = tmp_path / "modèles de Zoë 模型"
    path.mkdir()
    return path
