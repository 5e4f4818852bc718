#pragma once

namespace subito {

/// For choosing among names and advice. A call to the system belongs in a file of this folder.
#ifdef _WIN32
inline constexpr bool kIsWindows = true;
#else
inline constexpr bool kIsWindows = false;
#endif

/// Whether the machine has an NVIDIA GPU, whatever the state of its driver.
bool has_nvidia_gpu();
/// Whether it is one of NVIDIA's Jetson boards, whose driver comes with the system.
bool is_jetson();
bool in_container();

}  // namespace subito
