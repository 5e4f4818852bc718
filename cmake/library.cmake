# The library that users link, and its installation. src/CMakeLists.txt adds its objects.
add_library(subito)
add_library(subito::subito ALIAS subito)
target_compile_features(subito PUBLIC cxx_std_20)
target_include_directories(subito PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_property(TARGET subito APPEND PROPERTY BUILD_RPATH $ORIGIN)

if(BUILD_SHARED_LIBS)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  target_link_options(subito PRIVATE LINKER:--version-script=${exports})
  set_target_properties(subito PROPERTIES LINK_DEPENDS ${exports})
endif()

set(static_packages Threads)
set(static_pkg_config "")
target_link_libraries(subito PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set(packages fmt hwy)
set(pkg_config_names fmt libhwy)
foreach(package pkg_config_name IN ZIP_LISTS packages pkg_config_names)
  set(dependency ${package}::${package})
  get_target_property(imported ${dependency} IMPORTED)
  get_target_property(type ${dependency} TYPE)
  if(NOT imported)
    target_sources(subito PRIVATE $<TARGET_OBJECTS:${package}>)
    continue()
  endif()
  target_link_libraries(subito PRIVATE ${dependency})
  list(APPEND static_packages ${package})
  string(APPEND static_pkg_config " ${pkg_config_name}")
  # A shared dependency lies beside us in the build folder and in a wheel, so both can be moved.
  if(type STREQUAL "SHARED_LIBRARY")
    set(copy ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/$<TARGET_SONAME_FILE_NAME:${dependency}>)
    add_custom_command(TARGET subito POST_BUILD
      COMMAND ${CMAKE_COMMAND} -E copy_if_different $<TARGET_FILE:${dependency}> ${copy})
    if(SKBUILD)
      install(FILES ${copy} DESTINATION ${CMAKE_INSTALL_LIBDIR})
    endif()
  endif()
endforeach()

if(SKBUILD)
  # dlopen searches these too, and so finds NVRTC in NVIDIA's wheels beside ours.
  set_target_properties(subito PROPERTIES
    INSTALL_RPATH "$ORIGIN/../../nvidia/cu13/lib;$ORIGIN/../../nvidia/cuda_nvrtc/lib")
  subito_install(subito ${CMAKE_INSTALL_LIBDIR})
  return()
endif()

set_target_properties(subito PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
install(TARGETS subito EXPORT subito-targets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/subito TYPE INCLUDE)

include(CMakePackageConfigHelpers)
set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/subito)
install(EXPORT subito-targets NAMESPACE subito:: DESTINATION ${config_dir})
configure_file(${CMAKE_CURRENT_LIST_DIR}/subito-config.cmake.in subito-config.cmake @ONLY)
write_basic_package_version_file(subito-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/subito-config.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/subito-config-version.cmake DESTINATION ${config_dir})

file(RELATIVE_PATH pkg_config_to_include
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
if(BUILD_SHARED_LIBS)
  set(static_pkg_config "")
else()
  set(static_libraries "-pthread -ldl")
endif()
configure_file(${CMAKE_CURRENT_LIST_DIR}/subito.pc.in subito.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/subito.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
