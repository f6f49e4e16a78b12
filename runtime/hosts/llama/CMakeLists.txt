# libggml-fusenorm.so. Only ggml's headers are needed: its functions are those of the program that
# loads it.
cmake_path(ABSOLUTE_PATH FUSENORM_LLAMA_CPP_DIR BASE_DIRECTORY ${CMAKE_SOURCE_DIR}
  OUTPUT_VARIABLE sources)
set(ggml ${sources}/ggml)
if(NOT EXISTS ${ggml}/src/ggml-backend-impl.h)
  message(FATAL_ERROR "FUSENORM_LLAMA_CPP_DIR is ${sources}, which has no "
    "ggml/src/ggml-backend-impl.h: it must be the folder of llama.cpp's sources")
endif()
file(STRINGS ${ggml}/src/ggml-backend-impl.h api REGEX "define GGML_BACKEND_API_VERSION")
string(REGEX MATCH "[0-9]+$" api "${api}")
if(NOT api EQUAL 3)
  message(FATAL_ERROR "The llama.cpp in ${sources} has backend API version ${api}, and the plug-in is "
    "written for version 3: see docs/llama-cpp.md")
endif()
file(STRINGS ${ggml}/CMakeLists.txt version REGEX "^set\\(GGML_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ggml}/CMakeLists.txt)

add_library(ggml-fusenorm MODULE backend.cc cpu_device.cc graph_view.cc host_checks.cc plan.cc
  plugin.cc rounds.cc stager.cc chains/angles.cc chains/attention.cc chains/convolution.cc
  chains/delta_net.cc chains/gated_norm.cc chains/linear.cc chains/norm.cc chains/product.cc
  chains/recurrent.cc chains/rope.cc chains/staging.cc chains/weighted_sum.cc)
target_include_directories(ggml-fusenorm SYSTEM PUBLIC ${ggml}/include ${ggml}/src)
target_compile_definitions(ggml-fusenorm PRIVATE FUSENORM_GGML_VERSION="${version}")
target_link_libraries(ggml-fusenorm PRIVATE fusenorm_kernels fusenorm_base ${CMAKE_DL_LIBS})
set_target_properties(ggml-fusenorm PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(APPLE)
  target_link_options(ggml-fusenorm PRIVATE LINKER:-undefined,dynamic_lookup)
else()
  # Lazily, so that a program without ggml, such as a shell, still starts with it preloaded. Never
  # unloaded, since ggml's CPU device then points into it.
  target_link_options(ggml-fusenorm PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,lazy LINKER:-z,nodelete)
endif()
