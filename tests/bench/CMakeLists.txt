set(harness ${PROJECT_SOURCE_DIR}/bench/norms/harness)
fusenorm_test(bench_answers SOURCES answer_check_test.cc
  ${harness}/answer_check.cc ${harness}/bench_case.cc ${harness}/workload.cc)
