# Where things are installed. A wheel's package has the layout of the build folder.
if(SKBUILD)
  set(CMAKE_INSTALL_LIBDIR lib)
endif()
include(GNUInstallDirs)
if(SKBUILD OR WIN32)
  set(subito_compat_dir compat)
else()
  set(subito_compat_dir ${CMAKE_INSTALL_LIBDIR}/subito/compat)
endif()

# Installs a program or shared library so that it finds ours wherever the prefix is moved.
function(subito_install target destination)
  if(WIN32)
    install(TARGETS ${target} RUNTIME DESTINATION ${destination} LIBRARY DESTINATION ${destination}
      ARCHIVE DESTINATION ${destination})
    return()
  endif()
  set(folders ${CMAKE_INSTALL_LIBDIR})
  if(SKBUILD)
    # dlopen searches these too, and so finds the libraries in NVIDIA's wheels beside ours.
    list(APPEND folders ../nvidia/cu13/lib ../nvidia/cuda_nvrtc/lib ../nvidia/cudnn/lib ../nvidia/cublas/lib)
  endif()
  foreach(folder IN LISTS folders)
    file(RELATIVE_PATH way /prefix/${destination} /prefix/${folder})
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${way})
  endforeach()
  # To make room for another path, CMake would pad the build's with empty entries, and those make the
  # loader search the current folder. The extension's two places differ, and it is never copied alone.
  if(NOT target STREQUAL "subito_core")
    set_property(TARGET ${target} PROPERTY BUILD_WITH_INSTALL_RPATH ON)
    if(NOT SKBUILD)
      set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/../lib ${CMAKE_BUILD_RPATH})
    endif()
  endif()
  install(TARGETS ${target} DESTINATION ${destination})
endfunction()
