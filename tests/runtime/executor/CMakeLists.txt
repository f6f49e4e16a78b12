fusenorm_test(formats SOURCES formats/checkpoint_test.cc formats/config_test.cc)

fusenorm_test(checkpoints EACH_TARGET SOURCES models/loading_test.cc models/refusal_test.cc)

fusenorm_test(executor EACH_TARGET SOURCES
  graph/graph_test.cc nodes/attention_test.cc nodes/product_test.cc models/blocks_test.cc
  models/quantized_test.cc models/same_bits_test.cc models/session_test.cc
  models/transformer_reference.cc ../../support/executor_support.cc)
target_link_libraries(executor_test PRIVATE fusenorm_references)
# The reference is most of the run time, which emulation multiplies.
set_source_files_properties(models/transformer_reference.cc PROPERTIES COMPILE_OPTIONS -O1)

foreach(program checkpoints_test executor_test)
  target_compile_definitions(${program} PRIVATE ${fixtures})
  target_link_libraries(${program} PRIVATE fusenorm_npy)
endforeach()
