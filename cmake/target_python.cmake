# Stands in for FindPython's development files, for a Python that need not run here. It is the one
# installed in SUBITO_TARGET_PYTHON. From 3.12, the module is built for the stable ABI.
file(GLOB header ${SUBITO_TARGET_PYTHON}/include/patchlevel.h
  ${SUBITO_TARGET_PYTHON}/include/python3.*/patchlevel.h)
get_filename_component(Python_INCLUDE_DIRS ${header} DIRECTORY)
file(STRINGS ${header} definition REGEX "^#define PY_MINOR_VERSION")
string(REGEX MATCH "[0-9]+" minor "${definition}")
set(Python_VERSION 3.${minor})

add_library(Python::Module INTERFACE IMPORTED)
add_library(Python::SABIModule INTERFACE IMPORTED)
if(WIN32)
  target_link_libraries(Python::Module INTERFACE ${SUBITO_TARGET_PYTHON}/libs/python3${minor}.lib)
  target_link_libraries(Python::SABIModule INTERFACE ${SUBITO_TARGET_PYTHON}/libs/python3.lib)
  set(Python_SOABI cp3${minor}-win_amd64)
  set(NB_SUFFIX .${Python_SOABI}.pyd)
  set(Python_SOSABI "")
else()
  set(Python_SOABI cpython-3${minor}-${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
  set(Python_SOSABI abi3)
endif()
