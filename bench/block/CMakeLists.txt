# The programs of the product's and attention's benchmarks. llama.cpp's ggml makes their operands.
if(NOT FUSENORM_LLAMA_BIN OR NOT OpenMP_FOUND)
  return()
endif()

# kernel_programs(<kernel> <contender>...) builds each <kernel>_<contender>.cc, as <kernel>_programs.
function(kernel_programs kernel)
  list(TRANSFORM ARGN PREPEND ${kernel}_)
  add_custom_target(${kernel}_programs)
  foreach(name IN LISTS ARGN)
    add_executable(${name} EXCLUDE_FROM_ALL ${name}.cc)
    target_link_libraries(${name} PRIVATE
      bench_driver benchmark::benchmark fusenorm_kernels OpenMP::OpenMP_CXX ggml-cpu ggml-base)
    target_link_directories(${name} PRIVATE ${FUSENORM_LLAMA_BIN})
    target_include_directories(${name} SYSTEM PRIVATE ${FUSENORM_LLAMA_CPP_DIR}/ggml/include)
    add_dependencies(${kernel}_programs ${name})
  endforeach()
endfunction()

kernel_programs(product ggml fusenorm limit)
if(FUSENORM_TORCH_INCLUDE AND FUSENORM_TORCH_LIB)
  kernel_programs(attention ggml aten fusenorm limit)
  target_include_directories(attention_aten SYSTEM PRIVATE ${FUSENORM_TORCH_INCLUDE})
  target_link_libraries(attention_aten PRIVATE
    ${FUSENORM_TORCH_LIB}/libtorch_cpu.so ${FUSENORM_TORCH_LIB}/libc10.so)
  target_link_options(attention_aten PRIVATE LINKER:--allow-shlib-undefined)
endif()
