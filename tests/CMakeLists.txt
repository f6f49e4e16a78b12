fusenorm_require(GTest)

add_library(fusenorm_test_support OBJECT support/test_main.cc)
target_include_directories(fusenorm_test_support PUBLIC support)
target_link_libraries(fusenorm_test_support PUBLIC fusenorm_base GTest::gtest GTest::gmock)

# fusenorm_test(<name> [EACH_TARGET] SOURCES ...) builds <name>_test. With EACH_TARGET, CTest runs it
# once per SIMD target, as <name>.<target>, and reports a target that the CPU lacks as skipped.
function(fusenorm_test name)
  cmake_parse_arguments(arg "EACH_TARGET" "" "SOURCES" ${ARGN})
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE fusenorm_test_support fusenorm_internal)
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

fusenorm_test(io SOURCES io/checkpoint_test.cc io/config_test.cc io/npy_test.cc)
set(fixtures FUSENORM_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
fusenorm_test(checkpoints EACH_TARGET
  SOURCES checkpoints/loading_test.cc checkpoints/refusal_test.cc)
target_compile_definitions(checkpoints_test PRIVATE ${fixtures})
if(TARGET fusenorm_cli)
  fusenorm_test(cli SOURCES cli/cli_test.cc)
  add_dependencies(cli_test fusenorm_cli)
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
  target_compile_definitions(cli_test PRIVATE ${fixtures}
    FUSENORM_COMMAND="$<TARGET_FILE:fusenorm_cli>" FUSENORM_EMULATOR="${emulator}")
endif()

add_subdirectory(executor)

option(FUSENORM_BUILD_FUZZERS "Build the libFuzzer targets; needs clang" OFF)
if(FUSENORM_BUILD_FUZZERS)
  add_subdirectory(fuzz)
endif()

add_library(fusenorm_norm_reference STATIC support/matrix.cc support/norm_problem.cc
  support/random_problem.cc support/norm_reference.cc support/channel_problem.cc)
target_include_directories(fusenorm_norm_reference PUBLIC support)
target_link_libraries(fusenorm_norm_reference PUBLIC fusenorm_internal)
target_compile_options(fusenorm_norm_reference PRIVATE -O2)
add_subdirectory(norm)
add_subdirectory(parallel)
add_subdirectory(adapters)
add_subdirectory(bench)
