#include <filesystem>
#include <fstream>
#include <string>

#include "base/os/system.h"

namespace subito {
namespace {

namespace fs = std::filesystem;

bool is_there(const char* path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

}  // namespace

bool has_nvidia_gpu() {
  std::error_code ignored;
  for (const auto& device : fs::directory_iterator("/sys/bus/pci/devices", ignored)) {
    std::string vendor;
    std::string kind;
    std::ifstream(device.path() / "vendor") >> vendor;
    std::ifstream(device.path() / "class") >> kind;
    if (vendor == "0x10de" && kind.starts_with("0x03")) return true;
  }
  return is_there("/dev/nvidiactl") || is_jetson();
}

bool is_jetson() { return is_there("/etc/nv_tegra_release"); }

bool in_container() { return is_there("/.dockerenv") || is_there("/run/.containerenv"); }

}  // namespace subito
