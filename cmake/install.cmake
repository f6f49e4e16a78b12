# What `cmake --install` puts in place.
install(DIRECTORY runtime/include/fusenorm TYPE INCLUDE)
install(TARGETS fusenorm_kernels)
if(TARGET fusenorm)
  install(TARGETS fusenorm)
endif()
if(TARGET fusenorm_cli)
  install(TARGETS fusenorm_cli)
endif()
