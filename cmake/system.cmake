# What differs from one system or compiler to the next.
if(WIN32)
  set(subito_system windows)
  set(subito_other_system linux)
  set(subito_system_libraries advapi32 cfgmgr32 ntdll)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN _WIN32_WINNT=0x0A00 _CRT_SECURE_NO_WARNINGS)
  # No two compilers for Windows agree on the types of `std`, so a DLL could not serve the C++ API.
  set(BUILD_SHARED_LIBS OFF)
else()
  set(subito_system linux)
  set(subito_other_system windows)
  set(subito_system_libraries ${CMAKE_DL_LIBS})
endif()

if(MSVC)
  add_compile_options(/utf-8 /bigobj $<$<CXX_COMPILER_ID:MSVC>:/Zc:preprocessor>)
  set(subito_warnings /W3 /wd4068)
  set(subito_unoptimised /Od)
else()
  set(subito_warnings -Wall -Wextra -Wno-missing-field-initializers)
  set(subito_unoptimised -O0)
endif()

if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # g++ does not align the stack for AVX on Windows, yet spills with moves that need it aligned.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wa,-muse-unaligned-vector-move,-mbig-obj>)
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  # Highway's NEON target includes AES, and g++ cannot inline it into an implicit constructor that
  # lacks it. No kernel uses those instructions, so cores without them run the same code.
  add_compile_options(-march=armv8-a+crypto)
endif()
