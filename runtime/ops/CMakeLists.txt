fusenorm_layer(norm_ops KERNELS USES parallel simd SOURCES operands.cc norm_checks.cc norm_op.cc
  channel_checks.cc channel_norm_op.cc)
# Pairing two counters in a vector stalls on the stores before it, which a one-row call notices.
set_source_files_properties(norm_checks.cc PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)
if(NOT FUSENORM_KERNELS_ONLY)
  fusenorm_layer(graph_ops USES norm_ops SOURCES
    attention_op.cc embed_op.cc matmul_op.cc pages.cc residual_ops.cc rope_ops.cc weight_store.cc)
endif()
