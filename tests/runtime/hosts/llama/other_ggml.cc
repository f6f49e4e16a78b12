// Preloaded, it makes ggml seem to be of another version.

extern "C" __attribute__((visibility("default"))) const char* ggml_version() { return "0.0.1"; }
