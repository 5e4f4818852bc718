# Gives the tuner cuDNN and cuBLASLt, if a toolkit or NVIDIA's wheels have their headers. The
# libraries themselves are opened at run time.
set(folders ${SUBITO_CUDA_INCLUDE_DIR})
if(Python_EXECUTABLE)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path[1:], sep=';', end='')"
    OUTPUT_VARIABLE sites)
  foreach(site IN LISTS sites)
    list(APPEND folders ${site}/include ${site}/nvidia/cudnn/include ${site}/nvidia/cu13/include)
  endforeach()
endif()

# These headers serve every system, but a cross compiler must not be shown /usr/include.
if(CMAKE_TOOLCHAIN_FILE AND CMAKE_FIND_ROOT_PATH_MODE_INCLUDE STREQUAL "ONLY")
  set(where NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
endif()

# subito_library(<name> <source file> <header>...)
function(subito_library name source)
  set(found "")
  foreach(header IN LISTS ARGN ITEMS cuda_runtime_api.h crt/host_defines.h nv/target)
    string(MAKE_C_IDENTIFIER ${header} variable)
    string(TOUPPER SUBITO_${variable}_DIR variable)
    find_path(${variable} ${header} HINTS ${folders} PATH_SUFFIXES cccl ${where})
    mark_as_advanced(${variable})
    if(NOT ${variable})
      message(STATUS "${header} was not found, so this build will not use ${name}")
      return()
    endif()
    list(APPEND found ${${variable}})
  endforeach()
  list(REMOVE_DUPLICATES found)
  list(REMOVE_ITEM found ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  string(STRIP "${CMAKE_INCLUDE_SYSTEM_FLAG_CXX}" flag)
  list(TRANSFORM found PREPEND ${flag})
  string(TOUPPER SUBITO_HAS_${name} definition)
  set_source_files_properties(cuda/vendor/${source} PROPERTIES
    COMPILE_DEFINITIONS ${definition} COMPILE_OPTIONS "${found}")
endfunction()

# On Windows too, cuDNN Frontend opens CUDA's libraries by their Linux names.
if(NOT WIN32)
  subito_library(cuDNN cudnn.cpp cudnn_frontend.h cudnn_graph.h)
endif()
subito_library(cuBLASLt cublaslt.cpp cublasLt.h)
