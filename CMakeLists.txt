cmake_minimum_required(VERSION 3.22)
project(subito VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "A GPU-first runtime for ONNX models")

option(BUILD_SHARED_LIBS "Build a shared library, not a static one" ON)
option(SUBITO_TESTS "Build the C++ tests" ${PROJECT_IS_TOP_LEVEL})
# Naming an interpreter is how one asks for the Python package.
include(CMakeDependentOption)
cmake_dependent_option(SUBITO_PYTHON "Build the Python package" ON "Python_EXECUTABLE" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(subito_warnings -Wall -Wextra -Wno-missing-field-initializers)

include(cmake/dependencies.cmake)
add_subdirectory(src)
add_subdirectory(src/ort)

if(SUBITO_PYTHON)
  add_subdirectory(python)
endif()

if(SUBITO_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
