# What the command and ONNX Runtime's interfaces share. It uses the public API, and its own copy of
# the few calls to the system that any layer may make.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(name environment process system)
  list(APPEND sources ../base/os/${name}_${subito_system}.cpp)
endforeach()
add_library(subito_report STATIC ${sources})
target_include_directories(subito_report PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(subito_report PUBLIC subito fmt::fmt utf8proc::utf8proc
  PRIVATE nlohmann_json::nlohmann_json ${subito_system_libraries})
target_compile_options(subito_report PRIVATE ${subito_warnings} $<$<CONFIG:Release>:-O1>)
