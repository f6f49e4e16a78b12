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
  add_library(fusenorm_ggml_host INTERFACE)
  target_include_directories(fusenorm_ggml_host SYSTEM INTERFACE ${GGML_INCLUDE})
  target_link_directories(fusenorm_ggml_host INTERFACE ${GGML_LIB})
  target_link_libraries(fusenorm_ggml_host INTERFACE fusenorm_kernels fusenorm_base ggml-cpu ggml-base)

  add_executable(ggml_nodes_test ggml/ggml_nodes_test.cc)
  target_link_libraries(ggml_nodes_test PRIVATE fusenorm_ggml_host GTest::gmock_main)
  target_compile_options(ggml_nodes_test PRIVATE -O0)

  add_executable(time_ggml EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/hosts/time_ggml.cc)
  target_link_libraries(time_ggml PRIVATE fusenorm_ggml_host)
endif()

if(FUSENORM_TEST_MPI)
  find_package(MPI REQUIRED COMPONENTS C)
  add_executable(split_rows_mpi ${PROJECT_SOURCE_DIR}/runtime/hosts/examples/split_rows_mpi.c)
  add_executable(time_mpi EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/hosts/time_mpi.cc)
  foreach(program split_rows_mpi time_mpi)
    target_link_libraries(${program} PRIVATE fusenorm_kernels fusenorm_base MPI::MPI_C m)
    target_compile_definitions(${program} PRIVATE OMPI_SKIP_MPICXX)
  endforeach()
endif()
