fusenorm_layer(norm_ops KERNELS USES parallel simd SOURCES operands.cc norm_checks.cc norm_op.cc)
