# Only ONNX Runtime's C header is needed: the host passes its API in when it loads the library.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h REQUIRED
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)

add_library(fusenorm_onnxruntime MODULE custom_ops.cc norm_node.cc)
target_include_directories(fusenorm_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(fusenorm_onnxruntime PRIVATE fusenorm_kernels fusenorm_base)
if(NOT APPLE)
  target_link_options(fusenorm_onnxruntime PRIVATE LINKER:--exclude-libs,ALL)
endif()
