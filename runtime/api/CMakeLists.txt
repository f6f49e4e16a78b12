fusenorm_layer(norm_api KERNELS USES norm_ops SOURCES library_api.cc pool_api.cc norm_api.cc)
set_source_files_properties(library_api.cc PROPERTIES
  COMPILE_DEFINITIONS FUSENORM_VERSION="${PROJECT_VERSION}")

if(NOT FUSENORM_KERNELS_ONLY)
  fusenorm_layer(model_api USES models SOURCES model_api.cc tbb_pool_api.cc)
endif()
