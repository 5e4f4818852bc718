# What ONNX Runtime's C and Python interfaces have in common.
file(GLOB sources CONFIGURE_DEPENDS common/*.cpp)
add_library(subito_ort_common STATIC ${sources})
target_include_directories(subito_ort_common PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(subito_ort_common PUBLIC subito fmt::fmt)
target_compile_options(subito_ort_common PRIVATE ${subito_warnings} $<$<CONFIG:Release>:-O1>)
