if(SUBITO_TARGET_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  include(${PROJECT_SOURCE_DIR}/cmake/target_python.cmake)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG REQUIRED NO_CMAKE_FIND_ROOT_PATH)

set(package ${PROJECT_BINARY_DIR}/python/subito)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(subito_core STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN subito ${sources})
target_link_libraries(subito_core PRIVATE subito_ort_api subito_ort_common subito_report)
target_compile_options(subito_core PRIVATE ${subito_warnings})
target_compile_definitions(subito_core PRIVATE SUBITO_VERSION="${PROJECT_VERSION}")
set_target_properties(subito_core PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

# The build folder holds an importable copy of the package.
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/subito
  subito/*.py subito/*.pyi subito/py.typed)
foreach(file IN LISTS files)
  add_custom_command(OUTPUT ${package}/${file} DEPENDS subito/${file}
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/subito/${file} ${package}/${file})
  list(APPEND copies ${package}/${file})
endforeach()
add_custom_target(subito_python ALL DEPENDS subito_core ${copies})

if(SKBUILD)
  subito_install(subito_core .)
  if(TARGET subito_ort_link)
    add_dependencies(subito_python subito_ort_link)
  endif()
endif()
