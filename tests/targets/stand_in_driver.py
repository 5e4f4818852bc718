"""A driver that launches nothing, and tells which images it is given."""

import re

import onnx

from targets import ROOT

SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGetName(char* name) { strcpy(name, "Stand-in"); return 0; }
int cuDeviceTotalMem_v2(size_t* bytes) { *bytes = 1 << 30; return 0; }
int cuDeviceGetAttribute(int* value, int attribute) {
  enum { kProcessors = 16, kIntegrated = 18, kMajor = 75, kMinor, kSharedAProcessor = 81,
         kSharedABlock = 97 };
  const int arch = atoi(getenv("STAND_IN_ARCH"));
  *value = attribute == kMajor ? arch / 10 : attribute == kMinor ? arch % 10
         : attribute == kProcessors ? 16 : attribute == kIntegrated ? arch == 87
         : attribute == kSharedAProcessor || attribute == kSharedABlock ? 99 << 10 : 0;
  return 0;
}
int cuMemAlloc_v2(void** memory, size_t bytes) { *memory = calloc(bytes, 1); return 0; }
int cuMemHostAlloc(void** memory, size_t bytes) { *memory = calloc(bytes, 1); return 0; }
int cuModuleLoadData(void** module, const unsigned char* image) {
  /* The second byte of a cubin's ELF flags is its architecture. */
  if (memcmp(image, "\177ELF", 4) == 0) printf("a cubin for sm_%d\n", image[49]);
  return fflush(stdout);
}
"""


def build(target, library):
    wanted = re.findall(r"\bX\((\w+)\)", (ROOT / "src/cuda/driver/driver.h").read_text())
    names = {name + version for name in wanted for version in ("", "_v2", "_v3")}
    rest = sorted(name for name in names if f" {name}(" not in SOURCE)
    file = library.with_suffix(".c")
    file.write_text(SOURCE + "".join(f"int {name}(void) {{ return 0; }}\n" for name in rest))
    target.compile("-shared", "-fPIC", file, "-o", library)


def save_model(folder):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[n, 64] a, float[64, 64] b) => (float[n, 64] y)
        { c = MatMul(a, b) y = Softmax(c) }""")
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def assert_compiles(target, folder, arch, **variables):
    arguments = "run", save_model(folder), "--device=cuda", "--shape=a=8x64"
    printed = target.subito(*arguments, STAND_IN_ARCH=arch, **variables)
    assert set(re.findall(r"a cubin for sm_(\d+)", printed)) == {str(arch)}, printed
