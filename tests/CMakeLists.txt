subito_require(GTest 1.11 google/googletest v1.14.0 INSTALL_GTEST)

# One program a folder: tests/unit/<folder>/*.cpp becomes <folder>_test.
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*)
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS unit/${folder}/*.cpp)
  if(sources)
    add_executable(${folder}_test ${sources})
    target_include_directories(${folder}_test PRIVATE unit)
    target_compile_options(${folder}_test PRIVATE -O0)
    target_link_libraries(${folder}_test PRIVATE subito_internal GTest::gmock GTest::gtest_main)
    add_test(NAME ${folder} COMMAND ${folder}_test)
  endif()
endforeach()
