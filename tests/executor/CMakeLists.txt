fusenorm_test(executor EACH_TARGET SOURCES
  attention_test.cc blocks_test.cc executor_support.cc graph_test.cc matmul_test.cc session_test.cc
  transformer_reference.cc)
target_compile_definitions(executor_test PRIVATE
  FUSENORM_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
# The reference is most of the run time, which emulation multiplies.
set_source_files_properties(transformer_reference.cc PROPERTIES COMPILE_OPTIONS -O1)
