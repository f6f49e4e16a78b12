add_library(fusenorm_npy OBJECT EXCLUDE_FROM_ALL files.cc npy.cc npy_header.cc
  ../../system/command.cc)
target_link_libraries(fusenorm_npy PUBLIC fusenorm_base)
if(NOT FUSENORM_BUILD_CLI)
  return()
endif()

fusenorm_require(CLI11)
add_executable(fusenorm_cli
  demo_command.cc main.cc model_commands.cc norm_command.cc token_ids.cc)
target_link_libraries(fusenorm_cli PRIVATE fusenorm_npy fusenorm CLI11::CLI11)
target_sources(fusenorm_cli PRIVATE ../../system/files.cc)  # A shared libfusenorm hides its own.
set_target_properties(fusenorm_cli PROPERTIES
  OUTPUT_NAME fusenorm RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# This takes no time to run, and optimizing CLI11 would be the longest step of the build.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O1)
