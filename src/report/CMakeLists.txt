# What the command and ONNX Runtime's interfaces share. It uses the public API only.
add_library(subito_report STATIC json.cpp placeholder_inputs.cpp printable.cpp progress.cpp)
target_include_directories(subito_report PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(subito_report PUBLIC subito fmt::fmt PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(subito_report PRIVATE ${subito_warnings} $<$<CONFIG:Release>:-O1>)
