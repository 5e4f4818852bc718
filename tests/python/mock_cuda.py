"""Builds stand-ins for NVIDIA's driver and compiler. They succeed at all, and compute nothing."""

import re

from programs import ROOT, run

DRIVER = r"""
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
static int setting(const char* name, int usual) {
  return getenv(name) ? atoi(getenv(name)) : usual;
}
static int reserve(void** memory, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  *memory = mmap(0, bytes + 1, PROT_READ | PROT_WRITE, flags, -1, 0);
  return 0;
}
int cuInit(void) { return setting("MOCK_INIT_ERROR", 0); }
int cuDriverGetVersion(int* version) { *version = setting("MOCK_VERSION", 13000); return 0; }
int cuDeviceGetCount(int* count) { *count = setting("MOCK_GPUS", 1); return 0; }
int cuDeviceGet(int* device, int index) { *device = index; return 0; }
int cuDeviceGetName(char* name) { strcpy(name, "Mock GPU"); return 0; }
int cuDeviceTotalMem_v2(size_t* bytes) { *bytes = 1 << 30; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  enum { kProcessors = 16, kMajor = 75, kSharedAProcessor = 81, kSharedABlock = 97 };
  const int major = device == setting("MOCK_OLD_GPU", -1) ? 6 : setting("MOCK_MAJOR", 8);
  const int shared = (major == 9 ? 227 : 160) << 10;
  *value = attribute == kMajor ? major
         : attribute == kProcessors ? 80
         : attribute == kSharedAProcessor || attribute == kSharedABlock ? shared : 0;
  return 0;
}
int cuMemAlloc_v2(void** memory, size_t bytes) { return reserve(memory, bytes); }
int cuMemHostAlloc(void** memory, size_t bytes) { return reserve(memory, bytes); }
int cuLaunchKernelEx(void) { return setting("MOCK_LAUNCH_ERROR", 0); }
"""

COMPILER = r"""
#include <stdio.h>
#include <stdlib.h>
int nvrtcVersion(int* major, int* minor) { *major = 13; *minor = 77; return 0; }
int nvrtcGetNumSupportedArchs(int* count) { *count = 1; return 0; }
int nvrtcGetSupportedArchs(int* archs) {
  *archs = getenv("MOCK_MAJOR") ? 10 * atoi(getenv("MOCK_MAJOR")) : 80;
  return 0;
}
int nvrtcCreateProgram(void* program, const char* source) {
  FILE* file = getenv("MOCK_SOURCES") ? fopen(getenv("MOCK_SOURCES"), "a") : 0;
  if (file) fputs(source, file), fclose(file);
  return 0;
}
"""


def build(folder):
    """Makes the libraries in `folder`, and returns the variables under which Subito takes them."""
    for library, source, user in [
        ("libcuda.so.1", DRIVER, "driver/driver.h"),
        ("libnvrtc.so.13", COMPILER, "jit/nvrtc.cpp"),
    ]:
        wanted = re.findall(r"\bX\((\w+)\)", (ROOT / "src" / "cuda" / user).read_text())
        names = {name + version for name in wanted for version in ("", "_v2", "_v3")}
        rest = sorted(name for name in names if f" {name}(" not in source)
        file = folder / f"{library}.c"
        file.write_text(source + "".join(f"int {name}(void) {{ return 0; }}\n" for name in rest))
        run("cc", "-shared", "-fPIC", file, "-o", folder / library)
    return {
        "LD_LIBRARY_PATH": folder,
        "SUBITO_CACHE_DIR": folder / "cache",
        "CUDA_VISIBLE_DEVICES": None,
        "SUBITO_CUDA_EMULATE": None,
    }
