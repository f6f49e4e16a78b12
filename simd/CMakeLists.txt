# Each kernel source is compiled once per target, into that target's namespace (per_target.h).
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(FUSENORM_TARGETS avx512 avx2 baseline)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  set(FUSENORM_TARGETS neon baseline)
else()
  set(FUSENORM_TARGETS baseline)
endif()
set(FUSENORM_TARGETS ${FUSENORM_TARGETS} PARENT_SCOPE)

set(highway_avx512 HWY_COMPILE_ONLY_STATIC HWY_BASELINE_TARGETS=HWY_AVX3)
set(highway_avx2 HWY_COMPILE_ONLY_STATIC HWY_BASELINE_TARGETS=HWY_AVX2)
# The last keeps Highway from asking for the crypto extension, which not every AArch64 CPU has.
set(highway_neon HWY_COMPILE_ONLY_STATIC HWY_DISABLED_TARGETS=FUSENORM_SVE_TARGETS
  TOOLCHAIN_MISS_SYS_AUXV_H)
set(highway_baseline HWY_COMPILE_ONLY_SCALAR)

function(fusenorm_kernel_layers name)
  foreach(target IN LISTS FUSENORM_TARGETS)
    fusenorm_layer(${name}_${target} ${ARGN})
    set(layer fusenorm_${name}_${target})
    target_include_directories(${layer} SYSTEM PRIVATE ${FUSENORM_HIGHWAY_HEADERS})
    # Highway's debug checks abort, and would be its only symbols to link.
    target_compile_definitions(${layer} PRIVATE
      FUSENORM_TARGET_NAMESPACE=${target} HWY_IS_DEBUG_BUILD=0 ${highway_${target}})
    target_compile_options(${layer} PRIVATE -O2 -fno-strict-aliasing -Wno-psabi)
  endforeach()
endfunction()

fusenorm_layer(simd KERNELS SOURCES dispatch/target.cc)
fusenorm_kernel_layers(norm_kernels KERNELS SOURCES
  norm/rows.cc norm/direct/f32.cc norm/direct/bf16.cc norm/direct/f16.cc norm/general/pipeline.cc
  quant/quantize.cc channel/channels.cc)

if(NOT FUSENORM_KERNELS_ONLY)
  fusenorm_kernel_layers(executor_kernels
    SOURCES attention/attention.cc matmul/matmul.cc pointwise/pointwise.cc)
  # The tile's loop loses 3% when it straddles more cache lines than it needs.
  set_source_files_properties(attention/attention.cc matmul/matmul.cc PROPERTIES
    COMPILE_OPTIONS -falign-loops=64)
endif()
