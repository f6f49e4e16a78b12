# Built by the `fuzz` preset, whose flags instrument the readers too.
foreach(reader config npy safetensors)
  add_executable(${reader}_fuzzer ${reader}_fuzzer.cc)
  target_link_libraries(${reader}_fuzzer PRIVATE fusenorm_formats fusenorm_system fusenorm_npy)
  target_link_options(${reader}_fuzzer PRIVATE -fsanitize=fuzzer)
endforeach()
