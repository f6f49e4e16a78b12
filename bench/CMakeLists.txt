# One Google Benchmark program per library, so that no two thread pools share a process. A peer's
# program is built when FUSENORM_<PEER>_INCLUDE and FUSENORM_<PEER>_LIB name its folders.
fusenorm_require(benchmark)
find_package(OpenMP COMPONENTS CXX)

add_library(bench_driver STATIC driver/contender.cc driver/program.cc)
target_link_libraries(bench_driver
  PUBLIC fusenorm_base
  PRIVATE benchmark::benchmark nlohmann_json::nlohmann_json)
add_library(bench_harness STATIC norms/harness/answer_check.cc norms/harness/bench_case.cc
  norms/harness/bench_program.cc norms/harness/workload.cc)
target_link_libraries(bench_harness PUBLIC bench_driver)

# bench_program(<name> <library>...) builds norms/programs/<name>_bench.cc as bench_<name>.
function(bench_program name)
  add_executable(bench_${name} norms/programs/${name}_bench.cc)
  target_link_libraries(bench_${name} PRIVATE bench_harness ${ARGN})
endfunction()

add_library(bench_plain_code INTERFACE)
target_link_libraries(bench_plain_code INTERFACE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
target_compile_options(bench_plain_code INTERFACE -O3 -ffast-math -ffp-contract=fast -fopenmp-simd
  $<$<NOT:$<BOOL:${CMAKE_CROSSCOMPILING}>>:-march=native>)
target_compile_definitions(bench_plain_code INTERFACE
  FUSENORM_BENCH_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")

bench_program(fusenorm fusenorm_internal)
bench_program(prepared fusenorm::kernels)
bench_program(unfused bench_plain_code fusenorm::kernels)
target_sources(bench_unfused PRIVATE norms/programs/quantizers.cc)
bench_program(loops bench_plain_code)
bench_program(memcpy bench_plain_code)
add_custom_target(norm_programs)
add_dependencies(norm_programs bench_fusenorm bench_prepared bench_unfused bench_loops bench_memcpy)

# bench_peer(<name> <PEER> <library>...)
function(bench_peer name peer)
  if(NOT FUSENORM_${peer}_INCLUDE OR NOT FUSENORM_${peer}_LIB)
    return()
  endif()
  list(TRANSFORM ARGN REPLACE ".+" "${FUSENORM_${peer}_LIB}/\\0.so")
  bench_program(${name} ${ARGN})
  target_include_directories(bench_${name} SYSTEM PRIVATE ${FUSENORM_${peer}_INCLUDE})
  # A peer may bring a newer C++ runtime than the linker knows, and finds it when it is loaded.
  target_link_options(bench_${name} PRIVATE LINKER:--allow-shlib-undefined)
endfunction()

bench_peer(onednn ONEDNN libdnnl libgomp)
bench_peer(aten TORCH libtorch_cpu libc10)
bench_peer(onnxruntime ONNXRUNTIME libonnxruntime)
bench_peer(ggml GGML libggml-cpu libggml-base)

add_subdirectory(models)
add_subdirectory(hosts)
add_subdirectory(block)
add_subdirectory(estimates)
