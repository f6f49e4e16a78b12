# One object library per layer. A layer sees the headers of its own folder and of the layers it
# USES, so an include that points the wrong way does not compile.

# fusenorm_layer(<name> [KERNELS] SOURCES ... USES ...) defines fusenorm_<name>. Its objects go into
# libfusenorm and, with KERNELS, into fusenorm::kernels too.
function(fusenorm_layer name)
  cmake_parse_arguments(arg "KERNELS" "" "SOURCES;USES" ${ARGN})
  set(layer fusenorm_${name})
  add_library(${layer} OBJECT ${arg_SOURCES})
  target_include_directories(${layer} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  list(TRANSFORM arg_USES PREPEND fusenorm_)
  target_link_libraries(${layer} PUBLIC fusenorm_base ${arg_USES})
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
