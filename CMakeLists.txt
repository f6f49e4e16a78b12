cmake_minimum_required(VERSION 3.24)
set(host_version "${CMAKE_PROJECT_VERSION}")
project(fusenorm VERSION 0.2.0 LANGUAGES C CXX
  DESCRIPTION "Fused LayerNorm and RMSNorm kernels for CPU inference")
if(NOT PROJECT_IS_TOP_LEVEL AND host_version STREQUAL "")
  # project() has given our version to a host that has none, and its CPack would use it.
  foreach(part "" _MAJOR _MINOR _PATCH _TWEAK)
    unset(CMAKE_PROJECT_VERSION${part} CACHE)
  endforeach()
endif()

option(FUSENORM_KERNELS_ONLY "Build fusenorm::kernels alone, which needs Highway only" OFF)
option(FUSENORM_THIS_CPU_ONLY "Compile only the SIMD targets that this CPU has" OFF)
option(FUSENORM_BUILD_CLI "Build the fusenorm command" ${PROJECT_IS_TOP_LEVEL})
option(FUSENORM_BUILD_BENCH "Build the benchmarks" OFF)
option(FUSENORM_BUILD_ONNXRUNTIME "Build the custom-op library for ONNX Runtime" OFF)
option(FUSENORM_BUILD_PYTHON "Build the Python extension, as pip does" OFF)
option(FUSENORM_BUILD_LLAMA "Build the plug-in for llama.cpp" ${PROJECT_IS_TOP_LEVEL})
option(FUSENORM_INSTALL "Add install rules" ${PROJECT_IS_TOP_LEVEL})
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests" ON)
  option(BUILD_SHARED_LIBS "Build libfusenorm as a shared library" OFF)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
endif()

# These stay within this directory, so a host's own settings are untouched.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# Nothing here or fetched has modules, and scanning for them needs a tool that Clang may come without.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# The accuracy contract needs IEEE arithmetic exactly as written, whatever flags a host passes down.
add_compile_options(-Wall -Wextra -Werror=switch -fno-fast-math -ffp-contract=off -fno-math-errno)

# How a run path names the folder of the library or program that has it.
set(FUSENORM_ORIGIN $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)

if(WIN32)
  # GCC aligns the stack to 16 bytes there, and forgets that when it stores a wider vector. It checks
  # formats for a printf that MinGW replaces.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move> -Wno-format)
else()
  set(FUSENORM_STAY_LOADED LINKER:-z,nodelete)  # See runtime/system/library.h.
endif()

# A unique symbol would keep a library that links the kernels from ever being unloaded.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique>)

include(cmake/layers.cmake)
include(third_party/dependencies.cmake)

add_subdirectory(simd)
add_subdirectory(runtime)
if(FUSENORM_INSTALL)
  include(cmake/install.cmake)
endif()

if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
if(FUSENORM_BUILD_BENCH)
  add_subdirectory(bench)
endif()
