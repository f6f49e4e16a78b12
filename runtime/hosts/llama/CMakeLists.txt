# libggml-fusenorm.so. It needs nothing of ggml's to build: see abi.h.
set(kind MODULE)
if(APPLE)
  set(kind SHARED)  # Zig cannot link a bundle, and dlopen takes either.
endif()
add_library(ggml-fusenorm ${kind} abi.cc devices.cc graph_view.cc host_checks.cc layouts.cc
  ../../system/library.cc
  plan.cc plugin.cc rounds.cc runner.cc self_test.cc stager.cc trials.cc
  chains/angles.cc chains/attention.cc chains/convolution.cc chains/delta_net.cc chains/gated_norm.cc
  chains/linear.cc chains/norm.cc chains/product.cc chains/recurrent.cc chains/rope.cc
  chains/staging.cc chains/unfused_attention.cc chains/weighted_sum.cc)
target_link_libraries(ggml-fusenorm PRIVATE fusenorm_kernels fusenorm_base ${CMAKE_DL_LIBS})
set_target_properties(ggml-fusenorm PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(APPLE)
  set_target_properties(ggml-fusenorm PROPERTIES SUFFIX .so)
else()
  # Never unloaded, since ggml's CPU device then points into it.
  target_link_options(ggml-fusenorm PRIVATE ${FUSENORM_STAY_LOADED}
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  # The host's libstdc++ may be older than this one, and a preloaded library must not choose it.
  include(CheckLinkerFlag)
  check_linker_flag(CXX -static-libstdc++ FUSENORM_HAS_STATIC_LIBSTDCXX)
  if(FUSENORM_HAS_STATIC_LIBSTDCXX AND NOT CMAKE_CXX_FLAGS MATCHES sanitize)
    target_link_options(ggml-fusenorm PRIVATE -static-libstdc++ $<$<PLATFORM_ID:Windows>:-static>)
  endif()
endif()
if(FUSENORM_BUILD_PYTHON)
  install(TARGETS ggml-fusenorm LIBRARY DESTINATION fusenorm COMPONENT python)
endif()
