# An overlay port: it builds the checkout that it lies in.
get_filename_component(SOURCE_PATH "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)

vcpkg_check_features(OUT_FEATURE_OPTIONS options FEATURES cuda SUBITO_CUDA)
if("cuda" IN_LIST FEATURES)
  vcpkg_find_cuda(OUT_CUDA_TOOLKIT_ROOT toolkit)
  list(APPEND options "-DSUBITO_CUDA_INCLUDE_DIR=${toolkit}/include")
endif()

# `subito exec` finds its library by a relative path, so the command cannot be moved afterwards.
vcpkg_cmake_configure(SOURCE_PATH "${SOURCE_PATH}"
  OPTIONS ${options} -DSUBITO_TESTS=OFF
  OPTIONS_RELEASE -DCMAKE_INSTALL_BINDIR=tools/subito)
vcpkg_cmake_install()
vcpkg_cmake_config_fixup(CONFIG_PATH lib/cmake/subito)
# The file under ONNX Runtime's name lies off the search path, and vcpkg's check would not find it.
vcpkg_fixup_pkgconfig(RELEASE_FILES "${CURRENT_PACKAGES_DIR}/lib/pkgconfig/subito.pc"
  DEBUG_FILES "${CURRENT_PACKAGES_DIR}/debug/lib/pkgconfig/subito.pc")
foreach(folder IN ITEMS bin include share)
  file(REMOVE_RECURSE "${CURRENT_PACKAGES_DIR}/debug/${folder}")
endforeach()
vcpkg_install_copyright(FILE_LIST "${SOURCE_PATH}/LICENSE")
