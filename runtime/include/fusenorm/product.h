/* fusenorm's C ABI for the matrix product of a linear layer. Compiles as C11 and as C++, and is
 * part of fusenorm::kernels. What fusenorm.h says of threads, failures, structs and the stack holds
 * here. No call allocates. */

#ifndef FUSENORM_PRODUCT_H_
#define FUSENORM_PRODUCT_H_

#include "fusenorm/fusenorm.h"

#ifdef __cplusplus
extern "C" {
#endif

#ifndef FUSENORM_PRODUCT_INIT
#define FUSENORM_PRODUCT_INIT static inline /* As FUSENORM_INIT. */
#endif

/* ---- Packing ---- */

#define FUSENORM_MATRIX_ALIGNMENT 64

/* Weights of [outputs, inputs], as in PyTorch's nn.Linear, in the layout that this CPU's kernel
 * reads. That layout is for one process, and is no format to store. */
typedef struct fusenorm_matrix {
  size_t size;        /* sizeof(fusenorm_matrix). */
  fusenorm_type type; /* Any but I8 and Q8_K. */
  size_t outputs;     /* Its rows; at least 1. */
  size_t inputs;      /* Its columns; at least 1, and whole quant blocks. */
  void* data;         /* The caller's memory, aligned to FUSENORM_MATRIX_ALIGNMENT. */
  size_t bytes;       /* Of that memory; at least fusenorm_matrix_bytes. */
} fusenorm_matrix;

FUSENORM_PRODUCT_INIT fusenorm_matrix fusenorm_matrix_init(fusenorm_type type, size_t outputs,
                                                           size_t inputs) {
  fusenorm_matrix matrix;
  memset(&matrix, 0, sizeof(matrix));
  matrix.size = sizeof(matrix);
  matrix.type = type;
  matrix.outputs = outputs;
  matrix.inputs = inputs;
  return matrix;
}

/* The memory that a matrix of this type and shape needs: that of its values, with the rows rounded
 * up to a multiple of 32. It is a multiple of the alignment. */
FUSENORM_API fusenorm_status fusenorm_matrix_bytes(const fusenorm_matrix* matrix, size_t* bytes);

/* Writes `rows` of the matrix, from `first_row` on, from `weights` of [rows, inputs]. Weights of
 * the matrix's type keep their bits. Floats may also be rounded to another float type, or quantized
 * to Q8_0; refused are then NaN and Inf when quantizing, and any finite weight that would overflow.
 * Every row must be packed before a product, and threads may pack different rows at once.
 *
 * Each 32 rows take the very bytes that they would as dense rows of the matrix's type. So a host
 * can pack weights where they lie, from a copy of 32 rows at a time. */
FUSENORM_API fusenorm_status fusenorm_pack(const fusenorm_matrix* matrix, size_t first_row,
                                           size_t rows, fusenorm_input weights,
                                           fusenorm_pool* pool);

/* The reverse, as for an embedding that shares its weights with a product. `weights` is of the
 * matrix's type or of a float type. */
FUSENORM_API fusenorm_status fusenorm_unpack(const fusenorm_matrix* matrix, size_t first_row,
                                             size_t rows, fusenorm_output weights,
                                             fusenorm_pool* pool);

/* ---- The product ---- */

/* The values stay clear of model.h's fusenorm_activation, so that one of those is refused here. */
typedef FUSENORM_ENUM(fusenorm_function){
    FUSENORM_APPLY_NOTHING = 0,     FUSENORM_APPLY_GELU = 16, /* By erf. */
    FUSENORM_APPLY_GELU_TANH = 17,                            /* The tanh approximation. */
    FUSENORM_APPLY_QUICK_GELU = 18,                           /* x * sigmoid(1.702 x). */
    FUSENORM_APPLY_SILU = 19,                                 /* x * sigmoid(x). */
    FUSENORM_APPLY_RELU = 20,                                 /* max(x, 0). */
    FUSENORM_APPLY_SOFT_CAP = 21,                             /* soft_cap * tanh(x / soft_cap). */
} fusenorm_function;

/* One call. For each row of x, in float32, rounded or quantized once to y's type:
 *
 *   y = activation(weights x + bias)                        or, with a gate,
 *   y = activation(gate x + gate_bias) * (weights x + bias)
 *
 * Quantized weights multiply Q8_0 rows, in exact integers within each quant block. A float x is
 * quantized for them here, to the bits that a norm would write; it is faster to pass those.
 *
 * A row's bits depend on neither the other rows, nor the threads, nor whether the target is AVX2,
 * AVX-512 or NEON. y may share no byte with another operand. */
typedef struct fusenorm_product_args {
  size_t size;                    /* sizeof(fusenorm_product_args). */
  size_t rows;                    /* Tokens. With 0 a call does nothing. */
  const fusenorm_matrix* weights; /* Required. */
  fusenorm_input x;               /* [rows, inputs], required: of a float type, or Q8_0. */
  fusenorm_input bias;            /* [outputs]; absent means none. */
  fusenorm_output y;              /* [rows, outputs], required: of a float type, or Q8_0. */

  fusenorm_function activation; /* None by default. */
  float soft_cap;               /* Positive for FUSENORM_APPLY_SOFT_CAP, and otherwise 0. */

  const fusenorm_matrix* gate; /* Null, or of the type and shape of `weights`. */
  fusenorm_input gate_bias;    /* [outputs]; absent means none. */
} fusenorm_product_args;

FUSENORM_PRODUCT_INIT fusenorm_product_args
fusenorm_product_args_init(const fusenorm_matrix* weights, size_t rows) {
  fusenorm_product_args args;
  memset(&args, 0, sizeof(args));
  args.size = sizeof(args);
  args.weights = weights;
  args.rows = rows;
  return args;
}

/* Runs the call. One too small to gain from the pool runs on the calling thread. */
FUSENORM_API fusenorm_status fusenorm_run_product(const fusenorm_product_args* args,
                                                  fusenorm_pool* pool);

/* Runs share `index` of `count`, for threads that the host already has running. The call is
 * complete when every index in [0, count) has returned. */
FUSENORM_API fusenorm_status fusenorm_run_product_shard(const fusenorm_product_args* args,
                                                        size_t index, size_t count);

/* Rounds, quantizes or widens [rows, cols]. Each of x and y is of a float type or Q8_0, and they
 * share no byte. For rows that several products read, and that do not come from a norm. */
FUSENORM_API fusenorm_status fusenorm_convert(size_t rows, size_t cols, fusenorm_input x,
                                              fusenorm_output y, fusenorm_pool* pool);

/* Names the kernel that multiplies weights of this type here: a SIMD target, "avx512_vnni" or
 * "neon_dotprod". The name is never freed. */
FUSENORM_API fusenorm_status fusenorm_product_kernel(fusenorm_type type, const char** name);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* FUSENORM_PRODUCT_H_ */
