// Stands between ggml and the plug-in. With FUSENORM_OTHER_VERSION, the plug-in seems built for the
// next API. Otherwise its backend allocates in the plug-in's own buffers, as llama.cpp does for
// weights alone: test-backend-ops then reaches the products.

#include <dlfcn.h>
#include <ggml-backend-impl.h>

extern "C" __attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init() {
  void* plugin = dlopen(FUSENORM_PLUGIN, RTLD_NOW);
  ggml_backend_reg_t registration =
      reinterpret_cast<ggml_backend_init_t>(dlsym(plugin, "ggml_backend_init"))();
#ifdef FUSENORM_OTHER_VERSION
  ++registration->api_version;
#else
  ggml_backend_dev_t own = ggml_backend_reg_dev_get(registration, 0);
  static const auto kCreate = own->iface.init_backend;
  static ggml_backend_device device = *ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  device.iface.get_buffer_type = own->iface.get_buffer_type;
  own->iface.init_backend = [](ggml_backend_dev_t self, const char* parameters) {
    ggml_backend_t backend = kCreate(self, parameters);
    backend->device = &device;
    return backend;
  };
#endif
  return registration;
}
