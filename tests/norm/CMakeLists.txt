# norm_test is what the emulated targets run, so it holds nothing large and no threads.
fusenorm_test(norm EACH_TARGET SOURCES hard_rows_test.cc property_test.cc conversion_test.cc
  fusion_test.cc split_rows_test.cc streaming_test.cc bad_input_test.cc channel_norm_test.cc)
fusenorm_test(large_input SOURCES large_input_test.cc)
target_link_libraries(norm_test PRIVATE fusenorm_norm_reference)
target_link_libraries(large_input_test PRIVATE fusenorm_norm_reference)

add_executable(error_table error_table.cc)
target_link_libraries(error_table PRIVATE fusenorm_norm_reference)
