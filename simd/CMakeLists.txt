include(dispatch/targets.cmake)
set(FUSENORM_TARGETS ${FUSENORM_TARGETS} PARENT_SCOPE)
fusenorm_layer(simd KERNELS SOURCES dispatch/caches.cc dispatch/target.cc)

fusenorm_kernel_family(NormKernels KERNELS TARGETS avx512 avx2 neon SOURCES
  norm/rows.cc norm/direct/f32.cc norm/direct/bf16.cc norm/direct/f16.cc norm/general/pipeline.cc
  quant/int8.cc quant/q8_0.cc quant/q8_k.cc)
fusenorm_kernel_family(BackwardKernels KERNELS TARGETS avx512 avx2 neon SOURCES norm/backward.cc)
fusenorm_kernel_family(RopeKernels KERNELS TARGETS avx512 avx2 neon SOURCES norm/rope.cc)
fusenorm_kernel_family(ChannelKernels KERNELS TARGETS avx512 avx2 neon SOURCES channel/channels.cc)

# The tile's loop loses 3% when it straddles more cache lines than it needs.
fusenorm_kernel_family(MatmulKernels KERNELS TARGETS avx512 avx2 neon OPTIONS -falign-loops=64
  SOURCES matmul/float.cc matmul/multiply.cc matmul/pack.cc)
fusenorm_kernel_family(Int8Kernels KERNELS TARGETS avx512_vnni avx2 neon_dotprod neon
  SOURCES matmul/q8_0.cc)
fusenorm_kernel_family(LowBitKernels KERNELS TARGETS avx512_vnni avx2 neon_dotprod neon
  SOURCES matmul/low_bit.cc)
fusenorm_kernel_family(AttentionKernels KERNELS TARGETS avx512 avx2 neon OPTIONS -falign-loops=64
  SOURCES attention/attention.cc)
fusenorm_kernel_family(PointwiseKernels TARGETS avx512 avx2 neon SOURCES pointwise/pointwise.cc)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(CONFIGURE OUTPUT ${generated}/simd/dispatch/target_list.h CONTENT "${target_list}\n")
target_include_directories(fusenorm_base INTERFACE ${generated})
