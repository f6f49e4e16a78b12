if(TARGET fusenorm_cli)
  fusenorm_test(cli SOURCES cli/cli_test.cc cli/npy_test.cc)
  add_dependencies(cli_test fusenorm_cli)
  target_link_libraries(cli_test PRIVATE fusenorm_npy)
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
  target_compile_definitions(cli_test PRIVATE ${fixtures}
    FUSENORM_COMMAND="$<TARGET_FILE:fusenorm_cli>" FUSENORM_EMULATOR="${emulator}")
endif()

# Programs that need a host's library. Each is built only where that host is named: the checks ggml
# and mpi do so.
if(GGML_INCLUDE AND GGML_LIB)
  add_executable(ggml_nodes_test ggml/ggml_nodes_test.cc)
  target_include_directories(ggml_nodes_test SYSTEM PRIVATE ${GGML_INCLUDE})
  target_link_directories(ggml_nodes_test PRIVATE ${GGML_LIB})
  target_link_libraries(ggml_nodes_test
    PRIVATE fusenorm_kernels fusenorm_base ggml-cpu ggml-base GTest::gmock_main)
  target_compile_options(ggml_nodes_test PRIVATE -O0)
endif()

if(FUSENORM_TEST_MPI)
  find_package(MPI REQUIRED COMPONENTS C)
  add_executable(split_rows_mpi ${PROJECT_SOURCE_DIR}/runtime/hosts/examples/split_rows_mpi.c)
  target_link_libraries(split_rows_mpi PRIVATE fusenorm_kernels fusenorm_base MPI::MPI_C m)
endif()
