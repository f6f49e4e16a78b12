fusenorm_layer(parallel KERNELS SOURCES parallel/host_pool.cc)

fusenorm_layer(norm_ops KERNELS SOURCES
  ops/channel_checks.cc ops/channel_norm.cc ops/norm.cc ops/norm_checks.cc ops/prepared_norm.cc ops/operands.cc
  ops/row_parts.cc)
# Pairing two counters in a vector stalls on the stores before it, which a one-row call notices.
set_source_files_properties(ops/norm_checks.cc ops/prepared_norm.cc PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)

fusenorm_layer(norm_api KERNELS SOURCES
  api/init_api.cc api/library_api.cc api/norm_api.cc api/prepared_api.cc api/pool_api.cc)
set_source_files_properties(api/library_api.cc PROPERTIES
  COMPILE_DEFINITIONS FUSENORM_VERSION="${PROJECT_VERSION}")

fusenorm_layer(backward KERNELS SOURCES ops/backward.cc api/backward_api.cc)
fusenorm_layer(rope KERNELS SOURCES ops/rope.cc api/rope_api.cc)
fusenorm_layer(product KERNELS SOURCES
  ops/experts.cc ops/packing.cc ops/product.cc ops/product_checks.cc api/product_api.cc)
fusenorm_layer(recurrent KERNELS SOURCES ops/recurrent.cc api/recurrent_api.cc)
fusenorm_layer(attention KERNELS SOURCES
  ops/attention.cc ops/attention_checks.cc api/attention_api.cc)

if(NOT FUSENORM_KERNELS_ONLY)
  fusenorm_layer(tbb_pool SOURCES
    parallel/cpu_quota.cc parallel/own_pool.cc parallel/tbb_workers.cc parallel/thread.cc)
  target_link_libraries(fusenorm_tbb_pool PRIVATE TBB::tbb)
  fusenorm_layer(system SOURCES system/files.cc system/pages.cc $<$<PLATFORM_ID:Windows>:system/library.cc>)
  fusenorm_layer(executor_ops SOURCES ops/look_up.cc ops/pointwise.cc)
  add_subdirectory(executor)
  fusenorm_layer(model_api SOURCES api/model_api.cc api/model_init_api.cc api/tbb_pool_api.cc)
endif()

# What a static library of C++ needs when a C compiler links it.
set(FUSENORM_CXX_RUNTIME ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(REMOVE_ITEM FUSENORM_CXX_RUNTIME ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
set(FUSENORM_CXX_RUNTIME ${FUSENORM_CXX_RUNTIME} PARENT_SCOPE)

function(fusenorm_product library layers)
  fusenorm_add_layers(${library} ${layers})
  set_target_properties(${library} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(${library} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/hosts/ggml/include>)
  get_target_property(type ${library} TYPE)
  if(type STREQUAL STATIC_LIBRARY)
    foreach(runtime IN LISTS FUSENORM_CXX_RUNTIME)
      target_link_libraries(${library} INTERFACE $<$<NOT:$<LINK_LANGUAGE:CXX>>:${runtime}>)
    endforeach()
  elseif(NOT APPLE)
    # Never unloaded: an idle oneTBB worker may still be returning through its code. Apple's
    # linker has neither option.
    set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
    target_link_options(${library} PRIVATE LINKER:--version-script=${exports} ${FUSENORM_STAY_LOADED})
    set_target_properties(${library} PROPERTIES LINK_DEPENDS ${exports})
  endif()
endfunction()

add_library(fusenorm_kernels STATIC)
add_library(fusenorm::kernels ALIAS fusenorm_kernels)
fusenorm_product(fusenorm_kernels KERNEL)
set_target_properties(fusenorm_kernels PROPERTIES EXPORT_NAME kernels)
if(FUSENORM_BUILD_ONNXRUNTIME)
  add_subdirectory(hosts/onnxruntime)
endif()
if(FUSENORM_BUILD_LLAMA)
  add_subdirectory(hosts/llama)
endif()
if(FUSENORM_KERNELS_ONLY)
  return()
endif()

add_library(fusenorm)
add_library(fusenorm::fusenorm ALIAS fusenorm)
fusenorm_product(fusenorm ALL)
target_link_libraries(fusenorm PRIVATE TBB::tbb Threads::Threads)
set_target_properties(fusenorm PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
if(FUSENORM_BUILD_PYTHON)
  add_subdirectory(hosts/python)
endif()

# Every layer with its headers, for the tests and tools that reach below the public API.
add_library(fusenorm_internal STATIC EXCLUDE_FROM_ALL)
fusenorm_product(fusenorm_internal ALL)
target_link_libraries(fusenorm_internal INTERFACE fusenorm_base TBB::tbb Threads::Threads)

add_subdirectory(hosts/cli)
