# fusenorm._native, the extension beneath the Python package. pip builds it; see pyproject.toml.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(fusenorm_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN fusenorm
  native/array_view.cc native/bind_attention.cc native/bind_autograd.cc native/bind_backward.cc
  native/bind_channels.cc native/bind_model.cc native/bind_product.cc native/bind_rope.cc
  native/bind_rows.cc native/module.cc native/operands.cc native/python_threads.cc
  native/bind_program.cc native/program_attention.cc native/program_run.cc native/quantized_copy.cc)
target_link_libraries(fusenorm_python PRIVATE fusenorm fusenorm_base Python::NumPy ${CMAKE_DL_LIBS})
if(NOT APPLE)
  # A process has one libstdc++.so.6, the first that was asked for, and conda's may be older or newer
  # than the system's. So what we compile has its own, hidden, where the toolchain has the archive.
  # An installed oneTBB still asks. A RUNPATH would give it the system's, which conda's modules cannot
  # use; an RPATH lets the search go on to that of the Python program.
  target_link_options(fusenorm_python PRIVATE LINKER:--disable-new-dtags
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  include(CheckLinkerFlag)
  check_linker_flag(CXX -static-libstdc++ FUSENORM_HAS_STATIC_LIBSTDCXX)
  if(FUSENORM_HAS_STATIC_LIBSTDCXX)
    target_link_options(fusenorm_python PRIVATE -static-libstdc++)
    get_target_property(fetched_tbb TBB::tbb ALIASED_TARGET)
    if(fetched_tbb)
      target_link_options(${fetched_tbb} PRIVATE -static-libstdc++)
    endif()
  endif()
endif()
set_target_properties(fusenorm_python PROPERTIES OUTPUT_NAME _native INSTALL_RPATH ${FUSENORM_ORIGIN})

# The wheel carries the oneTBB that it was built with, which may have been fetched for this build.
# The loader asks for it by its SONAME. Intel's package declares none, and names the file so instead.
set(soname $<PATH:GET_FILENAME,$<TARGET_SONAME_FILE_NAME:TBB::tbb>>)
set(tbb ${CMAKE_CURRENT_BINARY_DIR}/$<IF:$<BOOL:${soname}>,${soname},$<TARGET_FILE_NAME:TBB::tbb>>)
add_custom_command(TARGET fusenorm_python POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:TBB::tbb> ${tbb})
install(TARGETS fusenorm_python LIBRARY DESTINATION fusenorm COMPONENT python)
install(FILES ${tbb} DESTINATION fusenorm COMPONENT python)
if(NOT APPLE)
  # Last, since stripping can damage a file that patchelf has changed.
  find_program(FUSENORM_PATCHELF patchelf REQUIRED NO_CACHE)
  install(CODE "
    include([[${CMAKE_CURRENT_SOURCE_DIR}/private_tbb.cmake]])
    make_tbb_private([[${FUSENORM_PATCHELF}]] [[${CMAKE_NM}]] [[${tbb}]]
      [[$<TARGET_FILE_NAME:fusenorm_python>]])" COMPONENT python)
endif()

# oneTBB's licence, Apache-2.0, goes with it: from the fetched source, or else from the system.
FetchContent_GetProperties(TBB SOURCE_DIR tbb_source)
find_file(FUSENORM_TBB_LICENSE NAMES LICENSE.txt Apache-2.0 Apache-2.0.txt
  PATHS ${tbb_source} /usr/share/common-licenses /usr/share/licenses/tbb /usr/share/licenses/spdx
  NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH DOC "The text of oneTBB's licence, for the wheel")
if(FUSENORM_TBB_LICENSE)
  install(FILES ${FUSENORM_TBB_LICENSE} DESTINATION fusenorm RENAME oneTBB-LICENSE.txt
    COMPONENT python)
else()
  message(WARNING "oneTBB's licence was not found. Set FUSENORM_TBB_LICENSE to share this wheel.")
endif()
