# The compiled programs of `./dev bench --hosts`, each where its host is at hand.
function(host_program name)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(${name}
    PRIVATE fusenorm_kernels fusenorm_base nlohmann_json::nlohmann_json ${ARGN})
endfunction()

if(FUSENORM_GGML_INCLUDE AND FUSENORM_GGML_LIB)
  host_program(time_ggml ${FUSENORM_GGML_LIB}/libggml-cpu.so ${FUSENORM_GGML_LIB}/libggml-base.so)
  target_include_directories(time_ggml SYSTEM PRIVATE ${FUSENORM_GGML_INCLUDE})
endif()

find_package(MPI QUIET COMPONENTS C)
if(MPI_FOUND)
  host_program(time_mpi MPI::MPI_C)
  target_compile_definitions(time_mpi PRIVATE OMPI_SKIP_MPICXX)
endif()
