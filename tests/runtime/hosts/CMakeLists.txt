if(TARGET fusenorm_cli AND NOT WIN32)  # It needs a shell. See ../system for Windows.
  fusenorm_test(cli SOURCES cli/cli_test.cc cli/npy_test.cc)
  add_dependencies(cli_test fusenorm_cli)
  target_link_libraries(cli_test PRIVATE fusenorm_npy)
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
  target_compile_definitions(cli_test PRIVATE ${fixtures}
    FUSENORM_COMMAND="$<TARGET_FILE:fusenorm_cli>" FUSENORM_EMULATOR="${emulator}")
endif()

# Programs that need a host's library. Each is built only where that host is named: the checks ggml,
# llama and mpi do so.
if(GGML_INCLUDE AND GGML_LIB)
  add_executable(ggml_nodes_test ggml/ggml_nodes_test.cc)
  target_include_directories(ggml_nodes_test SYSTEM PRIVATE ${GGML_INCLUDE})
  target_link_directories(ggml_nodes_test PRIVATE ${GGML_LIB})
  target_link_libraries(ggml_nodes_test
    PRIVATE fusenorm_kernels fusenorm_base ggml-cpu ggml-base GTest::gmock_main)
  target_compile_options(ggml_nodes_test PRIVATE -O0)
endif()

if(TARGET ggml-fusenorm AND FUSENORM_LLAMA_BIN)
  add_executable(llama_graph_test llama/graph_test.cc llama/formats_test.cc llama/abi_test.cc
    llama/devices_test.cc)
  target_link_libraries(llama_graph_test
    PRIVATE fusenorm_kernels fusenorm_base ggml ggml-cpu ggml-base GTest::gmock_main)
  target_compile_options(llama_graph_test PRIVATE -O0)
  set_source_files_properties(llama/formats_test.cc PROPERTIES COMPILE_OPTIONS -O1)
  target_include_directories(llama_graph_test SYSTEM PRIVATE
    ${FUSENORM_LLAMA_CPP_DIR}/ggml/include ${FUSENORM_LLAMA_CPP_DIR}/ggml/src)
  target_link_directories(llama_graph_test PRIVATE ${FUSENORM_LLAMA_BIN})
  target_compile_definitions(llama_graph_test PRIVATE FUSENORM_PLUGIN="$<TARGET_FILE:ggml-fusenorm>")
endif()

if(FUSENORM_TEST_MPI)
  find_package(MPI REQUIRED COMPONENTS C)
  add_executable(split_rows_mpi ${PROJECT_SOURCE_DIR}/runtime/hosts/examples/split_rows_mpi.c)
  target_link_libraries(split_rows_mpi PRIVATE fusenorm_kernels fusenorm_base MPI::MPI_C m)
endif()
