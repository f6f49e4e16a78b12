add_subdirectory(parallel)
add_subdirectory(ops)
if(NOT FUSENORM_KERNELS_ONLY)
  add_subdirectory(graph)
  add_subdirectory(io)
  add_subdirectory(models)
endif()
add_subdirectory(api)

# What a static library of C++ needs when a C compiler links it.
set(FUSENORM_CXX_RUNTIME ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(REMOVE_ITEM FUSENORM_CXX_RUNTIME ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
set(FUSENORM_CXX_RUNTIME ${FUSENORM_CXX_RUNTIME} PARENT_SCOPE)

function(fusenorm_product library layers)
  fusenorm_add_layers(${library} ${layers})
  set_target_properties(${library} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(${library} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/adapters/include>)
  get_target_property(type ${library} TYPE)
  if(type STREQUAL STATIC_LIBRARY)
    foreach(runtime IN LISTS FUSENORM_CXX_RUNTIME)
      target_link_libraries(${library} INTERFACE $<$<NOT:$<LINK_LANGUAGE:CXX>>:${runtime}>)
    endforeach()
  elseif(NOT APPLE)
    # Never unloaded: an idle oneTBB worker may still be returning through its code.
    set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
    target_link_options(${library} PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
    set_target_properties(${library} PROPERTIES LINK_DEPENDS ${exports})
  endif()
endfunction()

add_library(fusenorm_kernels STATIC)
add_library(fusenorm::kernels ALIAS fusenorm_kernels)
fusenorm_product(fusenorm_kernels KERNEL)
set_target_properties(fusenorm_kernels PROPERTIES EXPORT_NAME kernels)
if(FUSENORM_BUILD_ONNXRUNTIME)
  add_subdirectory(adapters/onnxruntime)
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
  add_subdirectory(python)
endif()

# Every layer with its headers, for the tests and tools that reach below the public API.
get_property(layers GLOBAL PROPERTY FUSENORM_ALL_LAYERS)
add_library(fusenorm_internal STATIC EXCLUDE_FROM_ALL)
fusenorm_product(fusenorm_internal ALL)
target_link_libraries(fusenorm_internal INTERFACE ${layers} TBB::tbb Threads::Threads)

if(FUSENORM_BUILD_CLI)
  add_subdirectory(cli)
endif()
