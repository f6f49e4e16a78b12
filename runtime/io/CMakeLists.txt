fusenorm_layer(io SOURCES
  checkpoint.cc config.cc file.cc json_tree.cc npy.cc npy_header.cc safetensors.cc)
target_link_libraries(fusenorm_io PRIVATE nlohmann_json::nlohmann_json)
