# What ONNX Runtime's C and Python interfaces have in common.
file(GLOB sources CONFIGURE_DEPENDS common/*.cpp)
add_library(subito_ort_common STATIC ${sources})
target_include_directories(subito_ort_common PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(subito_ort_common PUBLIC subito subito_report fmt::fmt)
target_compile_options(subito_ort_common PRIVATE ${subito_warnings} $<$<CONFIG:Release>:-O1>)

# The C API. The Python extension has it too, for the libraries of custom operators to call.
file(GLOB sources CONFIGURE_DEPENDS c_api/*.cpp)
add_library(subito_ort_api OBJECT ${sources})
target_link_libraries(subito_ort_api PUBLIC subito_ort_common)
target_compile_options(subito_ort_api PRIVATE ${subito_warnings} $<$<CONFIG:Release>:-O1>)
target_compile_definitions(subito_ort_api PRIVATE SUBITO_VERSION="${PROJECT_VERSION}")
target_precompile_headers(subito_ort_api PRIVATE c_api/objects.h c_api/table.h)

# libonnxruntime.so.1 or onnxruntime.dll, in a folder of its own so that only programs that ask for
# it get it. It holds the whole runtime, so it can be copied alone.
set(compat ${PROJECT_BINARY_DIR}/compat)
get_property(subito_modules GLOBAL PROPERTY subito_modules)
add_library(subito_ort SHARED $<TARGET_OBJECTS:subito_ort_api>)
target_link_libraries(subito_ort PRIVATE subito_ort_common ${subito_modules})
set_target_properties(subito_ort PROPERTIES OUTPUT_NAME onnxruntime LIBRARY_OUTPUT_DIRECTORY ${compat}
  RUNTIME_OUTPUT_DIRECTORY ${compat} ARCHIVE_OUTPUT_DIRECTORY ${compat})
subito_install(subito_ort ${subito_compat_dir})

# The package that `subito exec` puts on PYTHONPATH.
set(package python/onnxruntime)
configure_file(${package}/__init__.py ${compat}/${package}/__init__.py COPYONLY)
install(FILES ${package}/__init__.py DESTINATION ${subito_compat_dir}/${package})

if(WIN32)
  target_sources(subito_ort PRIVATE onnxruntime.def)
  set_target_properties(subito_ort PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)
  return()
endif()
set_target_properties(subito_ort PROPERTIES SUFFIX .so.1)

# A client imports each function at the version of the release that it was linked with. The loader
# is satisfied if that version exists and the function has none. The first node hides C++ symbols.
set(versions "VERS_SUBITO { local: _Z*; };\n")
foreach(minor RANGE 60)
  foreach(patch RANGE 9)
    string(APPEND versions "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT versions.map CONTENT "${versions}")
target_link_options(subito_ort PRIVATE
  LINKER:--as-needed LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/versions.map LINKER:--exclude-libs,ALL)

# Its other names: the one that `subito exec` preloads, the linker's, and those of the releases that
# put their whole version in the name. A wheel holds no links, so it goes without the last.
set(aliases libsubito_ort.so libonnxruntime.so)
if(NOT SKBUILD)
  foreach(minor RANGE 10 18)
    foreach(patch RANGE 3)
      list(APPEND aliases libonnxruntime.so.1.${minor}.${patch})
    endforeach()
  endforeach()
endif()
file(MAKE_DIRECTORY ${compat})
foreach(alias IN LISTS aliases)
  file(CREATE_LINK libonnxruntime.so.1 ${compat}/${alias} SYMBOLIC)
  install(FILES ${compat}/${alias} DESTINATION ${subito_compat_dir})
endforeach()

# onnxruntime-genai looks for the library in the package.
if(SKBUILD)
  # A link would become one more copy. dlsym also searches what an empty library depends on.
  file(CONFIGURE OUTPUT empty.cpp CONTENT "")
  add_library(subito_ort_link MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  target_link_libraries(subito_ort_link PRIVATE subito_ort)
  target_link_options(subito_ort_link PRIVATE LINKER:--no-as-needed)
  set_target_properties(subito_ort_link PROPERTIES OUTPUT_NAME onnxruntime INSTALL_RPATH $ORIGIN/../../..)
  install(TARGETS subito_ort_link DESTINATION ${subito_compat_dir}/${package}/capi)
else()
  file(MAKE_DIRECTORY ${compat}/${package}/capi)
  file(CREATE_LINK ../../../libonnxruntime.so.1 ${compat}/${package}/capi/libonnxruntime.so SYMBOLIC)
  install(FILES ${compat}/${package}/capi/libonnxruntime.so DESTINATION ${subito_compat_dir}/${package}/capi)
  include(${PROJECT_SOURCE_DIR}/cmake/onnxruntime_package.cmake)
endif()
