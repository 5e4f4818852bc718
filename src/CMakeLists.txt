# One object library a folder, named subito_<folder>. docs/architecture.md says which may include which.
function(subito_module name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "_${subito_other_system}\\.cpp$")
  add_library(subito_${name} OBJECT ${sources})
  target_include_directories(subito_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(subito_${name} PUBLIC
    fmt::fmt utf8proc::utf8proc Threads::Threads ${subito_system_libraries} ${ARGN})
  target_compile_options(subito_${name} PRIVATE ${subito_warnings})
  # Only the CPU kernels gain from more optimisation than this, and it keeps the build short.
  if(NOT name STREQUAL "cpu")
    target_compile_options(subito_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
    # Reading these would otherwise be a third of the build.
    if(name STREQUAL "base")
      target_precompile_headers(subito_base PRIVATE <algorithm> <array> <filesystem> <functional> <map>
        <memory> <mutex> <numeric> <optional> <set> <span> <stop_token> <unordered_map> <unordered_set>
        <variant> <vector> <fmt/core.h>)
    else()
      target_precompile_headers(subito_${name} REUSE_FROM subito_base)
    endif()
  endif()
  target_link_libraries(subito_internal PUBLIC subito_${name})
  target_link_libraries(subito PRIVATE $<BUILD_INTERFACE:subito_${name}>)
  target_sources(subito PRIVATE $<TARGET_OBJECTS:subito_${name}>)
  set_property(GLOBAL APPEND PROPERTY subito_modules subito_${name})
endfunction()

include(${PROJECT_SOURCE_DIR}/cmake/library.cmake)

# Everything, with its internals visible: what the tests link.
add_library(subito_internal STATIC)

subito_module(base subito_xxhash)
subito_module(ir)
subito_module(onnx subito_protozero)
subito_module(passes)
subito_module(runtime)
subito_module(cpu hwy::hwy)
subito_module(engine re2::re2)
subito_module(session)
if(NOT SUBITO_CUDA)
  subito_module(no_cuda)
  return()
endif()
subito_module(cuda subito_cuda_headers)
include(${PROJECT_SOURCE_DIR}/cmake/cuda_libraries.cmake)

# NVRTC compiles these at run time, from a copy inside the library.
file(GLOB device_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} cuda/kernels/*)
list(APPEND device_files base/minifloat.h ir/boxes.h ir/cell.h ir/scalar.h)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded/device_files.inc)
add_custom_command(OUTPUT ${embedded} DEPENDS ${device_files} cuda/jit/embed.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_SOURCE_DIR} "-DFILES=${device_files}"
          -DOUTPUT=${embedded} -P ${CMAKE_CURRENT_SOURCE_DIR}/cuda/jit/embed.cmake)
target_sources(subito_cuda PRIVATE ${embedded})
target_include_directories(subito_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
