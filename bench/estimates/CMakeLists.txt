# The program that is traced. It is static, so that its addresses are those of its listing.
if(NOT FUSENORM_LLAMA_BIN)
  return()
endif()
add_executable(traced EXCLUDE_FROM_ALL traced.cc)
target_link_libraries(traced PRIVATE fusenorm_base fusenorm_kernels ggml-cpu ggml-base Threads::Threads)
target_link_directories(traced PRIVATE ${FUSENORM_LLAMA_BIN})
target_link_options(traced PRIVATE -static)
target_include_directories(traced SYSTEM PRIVATE ${FUSENORM_LLAMA_CPP_DIR}/ggml/include)
