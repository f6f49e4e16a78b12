set(harness ${PROJECT_SOURCE_DIR}/bench/harness)
fusenorm_test(bench_answers SOURCES answer_check_test.cc
  ${harness}/answer_check.cc ${harness}/bench_case.cc ${harness}/workload.cc)
target_include_directories(bench_answers_test PRIVATE ${harness})
