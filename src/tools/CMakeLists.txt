# What the command and the Python package share. It uses the public API only.
add_library(subito_tools STATIC made_up.cpp progress.cpp)
target_include_directories(subito_tools PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(subito_tools PUBLIC subito fmt::fmt)
target_compile_options(subito_tools PRIVATE ${subito_warnings} $<$<CONFIG:Release>:-O1>)
