# Run on installing the Python package. Other wheels carry their own libtbb.so.12, and the loader gives
# everyone the first library of a name, and the first global symbol of a name. So ours gets new ones.
function(make_tbb_private patchelf nm tbb extension)
  set(folder "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/fusenorm")
  cmake_path(GET tbb FILENAME public)
  set(private libtbb_fusenorm.so)
  file(RENAME "${folder}/${public}" "${folder}/${private}")

  execute_process(COMMAND "${nm}" -D --defined-only -P "${tbb}"
    OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE "([^ @\n]+)[^\n]*" "\\1 fusenorm_\\1" renames "${symbols}")
  file(WRITE "${tbb}.renames" "${renames}")

  macro(patch)
    execute_process(COMMAND "${patchelf}" ${ARGN}
      WORKING_DIRECTORY "${folder}" COMMAND_ERROR_IS_FATAL ANY)
  endmacro()
  patch(--remove-rpath ${private})
  patch(--set-soname ${private} ${private})
  patch(--replace-needed ${public} ${private} ${extension})
  patch(--rename-dynamic-symbols "${tbb}.renames" ${private})
  patch(--rename-dynamic-symbols "${tbb}.renames" ${extension})
endfunction()
