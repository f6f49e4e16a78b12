# Beneath every layer: the public C types, element types and errors.
add_library(fusenorm_base INTERFACE)
target_include_directories(fusenorm_base INTERFACE
  ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime/include)
