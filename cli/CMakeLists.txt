file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(subito_cli ${sources})
target_link_libraries(subito_cli PRIVATE subito_report subito_protozero CLI11::CLI11)
target_compile_options(subito_cli PRIVATE ${subito_warnings} $<$<CONFIG:Release>:-O1>)
set_target_properties(subito_cli PROPERTIES OUTPUT_NAME subito)

# The profile's page, as a string in the program.
file(READ profile.html page)
file(CONFIGURE OUTPUT profile_page.inc CONTENT "R\"subito(@page@)subito\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS profile.html)
# Likewise the script that times ONNX Runtime.
file(READ time_ort.py script)
file(CONFIGURE OUTPUT time_ort.inc CONTENT "R\"subito(@script@)subito\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS time_ort.py)
target_include_directories(subito_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

file(RELATIVE_PATH bin_to_compat /${CMAKE_INSTALL_BINDIR} /${subito_compat_dir})
target_compile_definitions(subito_cli PRIVATE SUBITO_VERSION="${PROJECT_VERSION}")
set_property(SOURCE exec.cpp PROPERTY COMPILE_DEFINITIONS SUBITO_INSTALLED_COMPAT="${bin_to_compat}")
if(WIN32)
  target_sources(subito_cli PRIVATE $<IF:$<BOOL:${MSVC}>,subito.manifest,subito.rc>)
endif()
subito_install(subito_cli ${CMAKE_INSTALL_BINDIR})
