// The exported copies of model.h's init functions.

#define FUSENORM_MODEL_INIT FUSENORM_API
#include "fusenorm/model.h"
