# Fails if PROGRAM, which calls only the norms, has linked any of the product or of attention.
execute_process(COMMAND ${NM} ${PROGRAM} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
if(NOT symbols MATCHES kNormKernels)
  message(FATAL_ERROR "${NM} shows no kernels at all in ${PROGRAM}")
endif()
string(REGEX MATCHALL "[A-Za-z0-9_]*(ProductOp|Int8Kernels|BackwardKernels|RopeKernels|Recurrent|[Aa]ttention|_product|_pack)[A-Za-z0-9_]*"
  extra "${symbols}")
if(extra)
  message(FATAL_ERROR "${PROGRAM} has linked ${extra}")
endif()
