fusenorm_layer(norm_ops KERNELS USES parallel simd SOURCES operands.cc norm_checks.cc norm_op.cc
  channel_checks.cc channel_norm_op.cc)
if(NOT FUSENORM_KERNELS_ONLY)
  fusenorm_layer(graph_ops USES norm_ops SOURCES
    attention_op.cc embed_op.cc matmul_op.cc pages.cc residual_ops.cc rope_ops.cc weight_store.cc)
endif()
