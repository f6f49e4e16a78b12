fusenorm_layer(models USES graph io SOURCES
  bert.cc block_stack.cc blocks.cc gpt2.cc model_session.cc rope_settings.cc rotary_decoder.cc
  rotary_families.cc settings.cc tensor_reader.cc transformer.cc)
# Graphs are built once, so this code is better small than fast.
target_compile_options(fusenorm_models PRIVATE $<$<CONFIG:Release>:-Os>)
