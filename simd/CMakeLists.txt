include(dispatch/targets.cmake)
include(formats/formats.cmake)
set(FUSENORM_TARGETS ${FUSENORM_TARGETS} PARENT_SCOPE)
fusenorm_layer(simd KERNELS SOURCES dispatch/caches.cc dispatch/cpu.cc dispatch/target.cc)

fusenorm_kernel_family(NormKernels KERNELS TARGETS avx512 avx2 neon SOURCES
  norm/rows.cc norm/direct/f32.cc norm/direct/bf16.cc norm/direct/f16.cc norm/general/pipeline.cc
  quant/int8.cc quant/q8_0.cc quant/q8_k.cc)
fusenorm_kernel_family(BackwardKernels KERNELS TARGETS avx512 avx2 neon SOURCES norm/backward.cc)
fusenorm_kernel_family(RopeKernels KERNELS TARGETS avx512 avx2 neon SOURCES norm/rope.cc)
fusenorm_kernel_family(ChannelKernels KERNELS TARGETS avx512 avx2 neon SOURCES channel/channels.cc)

# The tile's loop loses 3% when it straddles more cache lines than it needs.
fusenorm_kernel_family(ProductKernels KERNELS TARGETS avx512 avx2 neon OPTIONS -falign-loops=64
  SOURCES product/float.cc product/multiply.cc product/pack.cc)
fusenorm_kernel_family(NarrowKernels KERNELS TARGETS avx512_bf16 OPTIONS -falign-loops=64
  SOURCES product/narrow.cc)
# GCC would put off each operation until its result is used, or on Arm bring loads forward, and run
# out of registers.
set(as_written "")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(as_written -fno-tree-ter -fno-schedule-insns)
endif()
fusenorm_kernel_family(FormatKernels KERNELS
  TARGETS avx512_vnni avx_vnni avx2 neon_i8mm neon_dotprod neon
  OPTIONS -falign-loops=64 -fno-tree-slp-vectorize ${as_written} SOURCES product/formats.cc)
fusenorm_layer(product_blocking KERNELS SOURCES product/blocking.cc)
fusenorm_kernel_family(AttentionKernels KERNELS TARGETS avx512 avx2 neon OPTIONS -falign-loops=64
  SOURCES attention/attention.cc attention/few_queries.cc attention/head_rows.cc attention/in_shorts.cc)
fusenorm_kernel_family(ShortKernels KERNELS TARGETS avx512_vnni avx512 avx_vnni avx2 neon_i8mm
  OPTIONS -falign-loops=64 ${as_written} SOURCES attention/short_tile.cc)
fusenorm_kernel_family(RecurrentKernels KERNELS TARGETS avx512 avx2 neon
  SOURCES recurrent/convolution.cc recurrent/delta_net.cc)
fusenorm_kernel_family(PointwiseKernels TARGETS avx512 avx2 neon SOURCES pointwise/pointwise.cc)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(CONFIGURE OUTPUT ${generated}/simd/dispatch/target_list.h CONTENT "${target_list}\n")
file(CONFIGURE OUTPUT ${generated}/simd/base/format_list.h CONTENT "${format_list}\n")
file(CONFIGURE OUTPUT ${generated}/simd/formats/all-inl.h CONTENT "${format_includes}")
target_include_directories(fusenorm_base INTERFACE ${generated})
