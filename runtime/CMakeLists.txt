add_subdirectory(parallel)
add_subdirectory(ops)
if(NOT FUSENORM_KERNELS_ONLY)
  add_subdirectory(graph)
  add_subdirectory(io)
  add_subdirectory(models)
endif()
add_subdirectory(api)

function(fusenorm_product library layers)
  fusenorm_add_layers(${library} ${layers})
  set_target_properties(${library} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(${library} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endfunction()

add_library(fusenorm_kernels STATIC)
add_library(fusenorm::kernels ALIAS fusenorm_kernels)
fusenorm_product(fusenorm_kernels KERNEL)
if(FUSENORM_KERNELS_ONLY)
  return()
endif()

add_library(fusenorm)
add_library(fusenorm::fusenorm ALIAS fusenorm)
fusenorm_product(fusenorm ALL)
target_link_libraries(fusenorm PRIVATE TBB::tbb Threads::Threads)

# Every layer with its headers, for the tests and tools that reach below the public API.
get_property(layers GLOBAL PROPERTY FUSENORM_ALL_LAYERS)
add_library(fusenorm_internal STATIC EXCLUDE_FROM_ALL)
fusenorm_product(fusenorm_internal ALL)
target_link_libraries(fusenorm_internal INTERFACE ${layers} TBB::tbb Threads::Threads)

if(FUSENORM_BUILD_CLI)
  add_subdirectory(cli)
endif()
