// The exported copies of fusenorm.h's init functions.

#define FUSENORM_INIT FUSENORM_API
#include "fusenorm/fusenorm.h"
