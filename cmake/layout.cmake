# Where things are installed. A wheel's package has the layout of the build folder.
if(SKBUILD)
  set(CMAKE_INSTALL_LIBDIR lib)
endif()
include(GNUInstallDirs)
if(SKBUILD)
  set(subito_compat_dir compat)
else()
  set(subito_compat_dir ${CMAKE_INSTALL_LIBDIR}/subito/compat)
endif()

# Installs a program or shared library so that it finds ours wherever the prefix is moved.
function(subito_install target destination)
  file(RELATIVE_PATH to_libraries /${destination} /${CMAKE_INSTALL_LIBDIR})
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${to_libraries})
  install(TARGETS ${target} DESTINATION ${destination})
endfunction()
