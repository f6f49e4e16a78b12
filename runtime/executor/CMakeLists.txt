fusenorm_layer(graph SOURCES
  graph/executor.cc graph/fusion.cc graph/graph.cc graph/memory_plan.cc)

fusenorm_layer(formats SOURCES
  formats/checkpoint.cc formats/config.cc formats/file.cc formats/json.cc formats/safetensors.cc)
target_link_libraries(fusenorm_formats PRIVATE nlohmann_json::nlohmann_json)

fusenorm_layer(models SOURCES
  models/block_stack.cc models/blocks.cc models/model_session.cc models/rope_settings.cc
  models/greedy_rules.cc
  models/settings.cc models/special_ids.cc models/tensor_reader.cc models/transformer.cc
  models/weight_store.cc models/families/bert.cc models/families/gemma.cc models/families/gpt2.cc
  models/families/llama.cc models/families/qwen.cc models/families/rotary_decoder.cc
  models/families/rotary_settings.cc)
# Graphs are built once, so this code is better small than fast.
target_compile_options(fusenorm_models PRIVATE $<$<CONFIG:Release>:-Os>)
