# The one list of SIMD targets, and the function by which a kernel family takes its own from it.
# C++ reads both from simd/dispatch/target_list.h, which is written from here.

include(CheckCXXSourceRuns)

# fusenorm_target(<name> [FEATURES ...] [IF <function>] HIGHWAY ...) adds a target below those before
# it. The CPU needs each of FEATURES, as __builtin_cpu_supports names them, and the function, of cpu.h,
# must return true. HIGHWAY are its definitions.
macro(fusenorm_target name)
  cmake_parse_arguments(target_${name} "" "IF" "FEATURES;HIGHWAY" ${ARGN})
  list(APPEND FUSENORM_TARGETS ${name})
  set(supported true)
  foreach(feature IN LISTS target_${name}_FEATURES)
    string(APPEND supported " && __builtin_cpu_supports(\"${feature}\")")
  endforeach()
  if(target_${name}_IF)
    string(APPEND supported " && ${target_${name}_IF}()")
  endif()
  if(FUSENORM_THIS_CPU_ONLY)
    set(CMAKE_REQUIRED_INCLUDES ${PROJECT_SOURCE_DIR})
    check_cxx_source_runs("#include <simd/dispatch/cpu.cc>
      int main() { using namespace fusenorm::simd; return !(${supported}); }" FUSENORM_RUNS_${name})
    if(NOT FUSENORM_RUNS_${name})
      list(APPEND left_out ${name})
      set(supported false) # It stays in the list, so that its tests are reported as skipped.
    endif()
  endif()
  string(APPEND target_list " X(${name}, ${supported})")
  set(target_${name}_BASE ${name})
  set(target_${name}_IF true)
endmacro()

# fusenorm_extension(<name> OF <target> IF <function> DEFINES <macro>) is that target with a few more
# instructions. A family that has it prefers it wherever the function, of cpu.h, returns true.
macro(fusenorm_extension name)
  cmake_parse_arguments(extension "" "OF;IF;DEFINES" "" ${ARGN})
  list(APPEND extensions ${name})
  set(target_${name}_BASE ${extension_OF})
  set(target_${name}_IF "${extension_IF}()")
  set(target_${name}_HIGHWAY ${target_${extension_OF}_HIGHWAY} ${extension_DEFINES})
endmacro()

set(extensions "")
set(left_out "")
set(FUSENORM_TARGETS "")
set(target_list "#define FUSENORM_FOR_EACH_TARGET(X)")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  # Every CPU with these has F16C too, which not all compilers can ask about.
  set(avx2 avx2 fma bmi2)
  fusenorm_target(avx512 FEATURES ${avx2} avx512f avx512vl avx512dq avx512bw avx512cd
    HIGHWAY HWY_COMPILE_ONLY_STATIC HWY_BASELINE_TARGETS=HWY_AVX3)
  fusenorm_extension(avx512_vnni OF avx512 IF HasInt8Dot DEFINES FUSENORM_VNNI)
  fusenorm_extension(avx512_bf16 OF avx512 IF HasBf16Dot DEFINES FUSENORM_BF16_DOT)
  # Not an extension, so that FUSENORM_TARGET=avx2 can leave it out.
  fusenorm_target(avx_vnni FEATURES ${avx2} IF HasAvxVnni
    HIGHWAY HWY_COMPILE_ONLY_STATIC HWY_BASELINE_TARGETS=HWY_AVX2 FUSENORM_AVX_VNNI)
  fusenorm_target(avx2 FEATURES ${avx2}
    HIGHWAY HWY_COMPILE_ONLY_STATIC HWY_BASELINE_TARGETS=HWY_AVX2)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  # The last keeps Highway from asking for the crypto extension, which not every AArch64 CPU has.
  fusenorm_target(neon HIGHWAY HWY_COMPILE_ONLY_STATIC HWY_DISABLED_TARGETS=FUSENORM_SVE_TARGETS
    TOOLCHAIN_MISS_SYS_AUXV_H)
  fusenorm_extension(neon_i8mm OF neon IF HasInt8Matrix DEFINES FUSENORM_I8MM)
  fusenorm_extension(neon_dotprod OF neon IF HasInt8Dot DEFINES FUSENORM_DOTPROD)
endif()
fusenorm_target(baseline HIGHWAY HWY_COMPILE_ONLY_SCALAR)

# fusenorm_kernel_family(<Table> [KERNELS] TARGETS ... SOURCES ... [OPTIONS ...]) compiles SOURCES
# once for the baseline and for each of TARGETS that this architecture has, into that target's
# namespace (per_target.h). They define the struct <Table>; see FUSENORM_DECLARE_KERNELS.
function(fusenorm_kernel_family table)
  cmake_parse_arguments(arg "" "" "TARGETS;SOURCES;OPTIONS" ${ARGN})
  string(APPEND target_list "\n#define FUSENORM_TARGETS_OF_${table}(X)")
  foreach(target IN LISTS extensions FUSENORM_TARGETS)
    if((NOT target IN_LIST arg_TARGETS AND NOT target STREQUAL baseline)
        OR target_${target}_BASE IN_LIST left_out)
      continue()
    endif()
    string(APPEND target_list
      " X(${target}, ${table}, ${target_${target}_BASE}, ${target_${target}_IF})")
    if(FUSENORM_KERNELS_ONLY AND NOT arg_UNPARSED_ARGUMENTS STREQUAL KERNELS)
      continue()
    endif()
    fusenorm_layer(${table}_${target} ${arg_UNPARSED_ARGUMENTS} SOURCES ${arg_SOURCES})
    set(layer fusenorm_${table}_${target})
    target_include_directories(${layer} SYSTEM PRIVATE ${FUSENORM_HIGHWAY_HEADERS})
    # Highway's debug checks abort, and would be its only symbols to link.
    target_compile_definitions(${layer} PRIVATE
      FUSENORM_TARGET_NAMESPACE=${target} HWY_IS_DEBUG_BUILD=0 ${target_${target}_HIGHWAY})
    target_compile_options(${layer} PRIVATE -O2 -fno-strict-aliasing -Wno-psabi ${arg_OPTIONS})
  endforeach()
  set(target_list "${target_list}" PARENT_SCOPE)
endfunction()
