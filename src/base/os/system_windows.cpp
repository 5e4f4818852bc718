#include "base/os/system.h"
#include "base/os/win32.h"
// After windows.h.
#include <cfgmgr32.h>

namespace subito {

bool has_nvidia_gpu() {
  constexpr const wchar_t* kDisplayAdapters = L"{4d36e968-e325-11ce-bfc1-08002be10318}";
  constexpr ULONG kPresentOfClass = 0x300;  // CM_GETIDLIST_FILTER_PRESENT and _CLASS.
  ULONG size = 0;
  if (CM_Get_Device_ID_List_SizeW(&size, kDisplayAdapters, kPresentOfClass) != CR_SUCCESS) {
    return false;
  }
  std::wstring devices(size, 0);
  CM_Get_Device_ID_ListW(kDisplayAdapters, devices.data(), size, kPresentOfClass);
  return devices.find(L"VEN_10DE") != std::wstring::npos;
}

bool is_jetson() { return false; }

bool in_container() { return false; }

}  // namespace subito
