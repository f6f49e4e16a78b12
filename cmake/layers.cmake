# One object library for each layer. scripts/check_includes.py holds their includes one way.

# Includes are written from the project's root, or from the folder of the public headers.
add_library(fusenorm_base INTERFACE)
target_include_directories(fusenorm_base INTERFACE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime/include)

# fusenorm_layer(<name> [KERNELS] SOURCES ...) defines fusenorm_<name>. Its objects go into
# libfusenorm and, with KERNELS, into fusenorm::kernels too.
function(fusenorm_layer name)
  cmake_parse_arguments(arg "KERNELS" "" "SOURCES" ${ARGN})
  set(layer fusenorm_${name})
  add_library(${layer} OBJECT ${arg_SOURCES})
  target_link_libraries(${layer} PUBLIC fusenorm_base)
  set_property(GLOBAL APPEND PROPERTY FUSENORM_ALL_LAYERS ${layer})
  if(arg_KERNELS)
    set_property(GLOBAL APPEND PROPERTY FUSENORM_KERNEL_LAYERS ${layer})
  endif()
endfunction()

# Adds the objects of the ALL or KERNEL layers to a library.
function(fusenorm_add_layers library which)
  get_property(layers GLOBAL PROPERTY FUSENORM_${which}_LAYERS)
  foreach(layer IN LISTS layers)
    target_sources(${library} PRIVATE $<TARGET_OBJECTS:${layer}>)
  endforeach()
endfunction()
