# What `cmake --install` and CPack put in place: headers, libraries, the command, a CMake package
# and pkg-config files. An installed tree may be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fusenorm)
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_to_prefix "${pc_to_prefix}")
cmake_path(APPEND pc_libdir "\${prefix}" ${CMAKE_INSTALL_LIBDIR})
cmake_path(APPEND pc_includedir "\${prefix}" ${CMAKE_INSTALL_INCLUDEDIR})

# Each library has a CMake export and a pkg-config file of its own, so that a user of the kernels
# needs no oneTBB. The further arguments are the libraries to link after it.
function(fusenorm_install_library library pc_name)
  install(TARGETS ${library} EXPORT ${library} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${library} NAMESPACE fusenorm:: DESTINATION ${package_dir}
    FILE ${pc_name}-targets.cmake)
  set(pc_libraries ${library} ${ARGN})
  list(TRANSFORM pc_libraries PREPEND -l REGEX "^[^-/]")
  list(JOIN pc_libraries " " pc_libraries)
  configure_file(cmake/fusenorm.pc.in ${pc_name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${pc_name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

install(DIRECTORY runtime/include/fusenorm runtime/hosts/ggml/include/fusenorm TYPE INCLUDE)
fusenorm_install_library(fusenorm_kernels fusenorm-kernels ${FUSENORM_CXX_RUNTIME})

set(needs_tbb OFF)
if(TARGET fusenorm)
  get_target_property(type fusenorm TYPE)
  if(type STREQUAL STATIC_LIBRARY)
    set(needs_tbb ON)
    fusenorm_install_library(fusenorm fusenorm tbb -pthread ${FUSENORM_CXX_RUNTIME})
  else()
    fusenorm_install_library(fusenorm fusenorm)
    # A fetched oneTBB is installed beside it.
    set_property(TARGET fusenorm APPEND PROPERTY INSTALL_RPATH ${FUSENORM_ORIGIN})
  endif()
endif()
if(TARGET fusenorm_cli)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET fusenorm_cli APPEND PROPERTY INSTALL_RPATH ${FUSENORM_ORIGIN}/${bin_to_lib})
  install(TARGETS fusenorm_cli)
endif()
foreach(plugin fusenorm_onnxruntime ggml-fusenorm)
  if(TARGET ${plugin})
    install(TARGETS ${plugin} DESTINATION ${CMAKE_INSTALL_LIBDIR})
  endif()
endforeach()

configure_file(cmake/fusenorm-config.cmake.in fusenorm-config.cmake @ONLY)
write_basic_package_version_file(fusenorm-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/fusenorm-config.cmake
  ${PROJECT_BINARY_DIR}/fusenorm-config-version.cmake DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME
    fusenorm-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "/\\\\.git/" "^${PROJECT_SOURCE_DIR}/(build|dist)/")
  include(CPack)
endif()
