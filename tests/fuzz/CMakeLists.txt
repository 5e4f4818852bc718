function(subito_fuzzer name)
  add_executable(${name}_fuzzer ${name}.cpp ${ARGN})
  target_compile_options(${name}_fuzzer PRIVATE ${subito_warnings} $<$<CONFIG:Release>:-O0>)
  target_link_libraries(${name}_fuzzer PRIVATE subito_protozero)
  if(SUBITO_LIBFUZZER)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  endif()
endfunction()

subito_fuzzer(importer allowance.cpp mutator.cpp tree.cpp)
set(make_backend _ZN6subito3cpu12make_backendEiSt10shared_ptrINS_8CountersEE)
target_compile_definitions(importer_fuzzer PRIVATE SUBITO_MAKE_BACKEND="${make_backend}")
target_link_options(importer_fuzzer PRIVATE LINKER:--wrap=${make_backend})
target_link_libraries(importer_fuzzer PRIVATE subito_internal)

if(NOT SUBITO_LIBFUZZER)
  target_sources(importer_fuzzer PRIVATE seeded_main.cpp)
  return()
endif()

# Coverage of the mutator would only cost time.
set_source_files_properties(mutator.cpp tree.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

# The readers take only the files that they need, so that CI can afford to build them.
set(src ${PROJECT_SOURCE_DIR}/src)
add_library(fuzzed_base OBJECT
  ${src}/base/dtype.cpp ${src}/base/error.cpp ${src}/base/tensor.cpp)
target_include_directories(fuzzed_base PUBLIC ${PROJECT_SOURCE_DIR}/include ${src})
target_link_libraries(fuzzed_base PUBLIC fmt::fmt utf8proc::utf8proc)

file(GLOB reader CONFIGURE_DEPENDS ${src}/onnx/*.cpp ${src}/onnx/reader/*.cpp)
list(FILTER reader EXCLUDE REGEX "/node_importer\\.cpp$")
subito_fuzzer(model_reader ${reader} ${src}/base/arena.cpp ${src}/base/snapshot.cpp
  ${src}/base/fingerprint.cpp ${src}/base/os/mutex.cpp
  ${src}/base/thread_pool.cpp ${src}/base/os/pages.cpp ${src}/ir/origin.cpp)
foreach(name cpu_info environment file paths process threads virtual_memory)
  target_sources(model_reader_fuzzer PRIVATE ${src}/base/os/${name}_linux.cpp)
endforeach()
target_link_libraries(model_reader_fuzzer PRIVATE fuzzed_base subito_xxhash)

subito_fuzzer(npy_reader ${PROJECT_SOURCE_DIR}/cli/npy.cpp ${src}/session/cast.cpp)
target_include_directories(npy_reader_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(npy_reader_fuzzer PRIVATE fuzzed_base)
