/* A library that links fusenorm::kernels, for guest_test.cc to load and unload. */

#include <fusenorm/fusenorm.h>

const char* plugin_version(void) { return fusenorm_version(); }
