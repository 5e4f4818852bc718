# Linux x86-64 with glibc 2.28, with conda-forge's compiler, which `./dev` installs. Each binary
# has a private copy of libstdc++, since those systems have too old a one.
get_filename_component(tools ${CMAKE_CURRENT_LIST_DIR}/../../build-tools/manylinux ABSOLUTE)
set(CMAKE_C_COMPILER ${tools}/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${tools}/bin/x86_64-conda-linux-gnu-g++)
set(CMAKE_FIND_ROOT_PATH ${tools}/x86_64-conda-linux-gnu/sysroot)
include(${CMAKE_CURRENT_LIST_DIR}/only_the_target.cmake)
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -Wl,--exclude-libs,ALL")
endforeach()
