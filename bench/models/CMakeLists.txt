# The compiled workers of `./dev bench --models`. workers.py describes their protocol.
add_executable(model_worker model_worker.cc)
target_link_libraries(model_worker PRIVATE fusenorm_npy fusenorm_internal)

add_executable(bandwidth_worker bandwidth_worker.cc)
target_link_libraries(bandwidth_worker PRIVATE bench_plain_code Threads::Threads)

add_custom_target(model_programs)
add_dependencies(model_programs model_worker bandwidth_worker)
