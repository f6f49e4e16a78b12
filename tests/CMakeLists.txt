fusenorm_require(GTest)

add_library(fusenorm_test_support OBJECT support/test_main.cc)
target_link_libraries(fusenorm_test_support PUBLIC fusenorm_base GTest::gtest GTest::gmock)

# fusenorm_test(<name> [KERNELS] [EACH_TARGET] SOURCES ...) builds <name>_test. With KERNELS, it links
# fusenorm::kernels alone. With EACH_TARGET, CTest runs it once per SIMD target, as <name>.<target>,
# and reports a target that the CPU lacks as skipped.
function(fusenorm_test name)
  cmake_parse_arguments(arg "KERNELS;EACH_TARGET" "" "SOURCES" ${ARGN})
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE fusenorm_test_support
    $<IF:$<BOOL:${arg_KERNELS}>,fusenorm_kernels,fusenorm_internal>)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # Test bodies are mostly macro expansions, which take long to optimize and gain nothing.
  target_compile_options(${name}_test PRIVATE -O0)
  if(NOT arg_EACH_TARGET)
    add_test(NAME ${name} COMMAND ${name}_test)
    return()
  endif()
  foreach(target IN LISTS FUSENORM_TARGETS)
    add_test(NAME ${name}.${target} COMMAND ${name}_test)
    set_tests_properties(${name}.${target} PROPERTIES
      ENVIRONMENT FUSENORM_TARGET=${target} SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

add_library(fusenorm_references OBJECT support/matrix.cc support/norm_problem.cc
  support/random_problem.cc support/norm_reference.cc support/channel_problem.cc
  support/guarded_rows.cc support/quant_blocks.cc support/product_problem.cc
  support/attention_problem.cc)
target_link_libraries(fusenorm_references PUBLIC fusenorm_base GTest::gtest)
target_compile_options(fusenorm_references PRIVATE -O2)
set(fixtures FUSENORM_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
set_source_files_properties(support/quant_blocks.cc PROPERTIES COMPILE_DEFINITIONS ${fixtures})

# These two are what the emulated targets run, so they hold nothing large and no threads.
fusenorm_test(norm KERNELS EACH_TARGET SOURCES
  simd/norm/hard_rows_test.cc simd/norm/property_test.cc simd/vec/conversion_test.cc
  simd/norm/fusion_test.cc simd/norm/schedule_test.cc simd/channel/channel_norm_test.cc
  runtime/ops/bad_input_test.cc runtime/ops/split_rows_test.cc runtime/ops/prepared_test.cc)
target_link_libraries(norm_test PRIVATE fusenorm_references)
fusenorm_test(block KERNELS EACH_TARGET SOURCES
  simd/product/product_test.cc simd/product/product_bits_test.cc simd/product/packing_test.cc
  simd/attention/attention_test.cc simd/attention/narrow_test.cc runtime/ops/bad_block_calls_test.cc
  simd/norm/backward_test.cc simd/norm/rope_test.cc simd/product/experts_test.cc
  simd/recurrent/recurrent_test.cc)
target_link_libraries(block_test PRIVATE fusenorm_references)

add_executable(norms_alone packaging/kernels.c)
target_link_libraries(norms_alone PRIVATE fusenorm_kernels)
add_test(NAME norms_alone COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM}
  -DPROGRAM=$<TARGET_FILE:norms_alone> -P ${CMAKE_CURRENT_SOURCE_DIR}/packaging/norms_alone.cmake)
if(FUSENORM_KERNELS_ONLY)
  return()
endif()

fusenorm_test(large_input SOURCES simd/norm/large_input_test.cc)
fusenorm_test(pool SOURCES runtime/parallel/pool_test.cc)
fusenorm_test(sharding SOURCES runtime/parallel/sharding_test.cc)
fusenorm_test(balance SOURCES runtime/parallel/balance_test.cc)
set_source_files_properties(runtime/parallel/balance_test.cc PROPERTIES COMPILE_OPTIONS -O2)
add_executable(error_table simd/norm/error_table.cc)
target_link_libraries(error_table PRIVATE fusenorm_kernels)
foreach(program large_input_test pool_test sharding_test error_table)
  target_link_libraries(${program} PRIVATE fusenorm_references)
endforeach()

add_subdirectory(runtime/executor)
add_subdirectory(runtime/hosts)
if(WIN32)
  return()  # The rest watch a POSIX process.
endif()
add_subdirectory(bench)

fusenorm_test(guest EACH_TARGET SOURCES runtime/api/guest_test.cc)
target_link_libraries(guest_test PRIVATE fusenorm_references)
# Someone's plug-in, which is nothing but the kernels. Not a MODULE, which Zig cannot link for macOS.
add_library(test_plugin SHARED runtime/api/plugin.c)
fusenorm_add_layers(test_plugin KERNEL)
target_link_libraries(test_plugin PRIVATE fusenorm_base)
set_target_properties(test_plugin PROPERTIES LINKER_LANGUAGE CXX)
add_dependencies(guest_test test_plugin)
target_link_libraries(guest_test PRIVATE ${CMAKE_DL_LIBS})
set(plain_build 1)
if(CMAKE_CXX_FLAGS MATCHES sanitize)
  set(plain_build 0)
endif()
target_compile_definitions(guest_test PRIVATE ${fixtures} FUSENORM_PLAIN_BUILD=${plain_build}
  FUSENORM_PLUGIN="$<TARGET_FILE:test_plugin>")
if(plain_build AND CMAKE_SYSTEM_NAME STREQUAL Linux AND CMAKE_LIBRARY_ARCHITECTURE MATCHES gnu
    AND NOT CMAKE_CROSSCOMPILING)
  fusenorm_test(process SOURCES runtime/parallel/process_test.cc)
  target_link_libraries(process_test PRIVATE ${CMAKE_DL_LIBS})
endif()

option(FUSENORM_BUILD_FUZZERS "Build the libFuzzer targets; needs clang" OFF)
if(FUSENORM_BUILD_FUZZERS)
  add_subdirectory(fuzz)
endif()
