# Lets a project that is written for ONNX Runtime find our libonnxruntime after an install. Neither
# file takes the place of ONNX Runtime's own, should the two share a prefix.
set(SUBITO_ORT_INCLUDE_DIR /usr/include/onnxruntime CACHE PATH
  "Where programs that link our libonnxruntime find onnxruntime_c_api.h")
file(STRINGS ${PROJECT_SOURCE_DIR}/src/ort/common/session.h ort_version REGEX "kOrtVersion =")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" ort_version "${ort_version}")

include(CMakePackageConfigHelpers)
set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/onnxruntime-subito)
file(RELATIVE_PATH config_to_compat /${config_dir} /${subito_compat_dir})
configure_file(${CMAKE_CURRENT_LIST_DIR}/onnxruntime-config.cmake.in onnxruntime-config.cmake.in @ONLY)
file(GENERATE OUTPUT onnxruntime-config.cmake INPUT ${CMAKE_CURRENT_BINARY_DIR}/onnxruntime-config.cmake.in)
write_basic_package_version_file(onnxruntime-config-version.cmake
  VERSION ${ort_version} COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/onnxruntime-config.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/onnxruntime-config-version.cmake DESTINATION ${config_dir})

configure_file(${CMAKE_CURRENT_LIST_DIR}/libonnxruntime.pc.in libonnxruntime.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/libonnxruntime.pc DESTINATION ${subito_compat_dir}/pkgconfig)
