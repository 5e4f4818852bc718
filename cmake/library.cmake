# The library that users link. src/CMakeLists.txt adds its objects.
add_library(subito)
add_library(subito::subito ALIAS subito)
target_compile_features(subito PUBLIC cxx_std_20)
target_include_directories(subito PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

if(BUILD_SHARED_LIBS)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  target_link_options(subito PRIVATE LINKER:--version-script=${exports})
  set_target_properties(subito PROPERTIES LINK_DEPENDS ${exports} BUILD_RPATH $ORIGIN)
endif()

# Dependencies that are shared libraries lie beside ours, so the build folder runs on other machines.
foreach(dependency fmt::fmt hwy::hwy)
  get_target_property(type ${dependency} TYPE)
  if(type STREQUAL "SHARED_LIBRARY")
    add_custom_command(TARGET subito POST_BUILD COMMAND ${CMAKE_COMMAND} -E copy_if_different
      $<TARGET_SONAME_FILE:${dependency}> $<TARGET_FILE_DIR:subito>)
  endif()
endforeach()
