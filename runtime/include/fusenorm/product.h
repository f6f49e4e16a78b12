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

/* ---- Weights ---- */

/* Rows come fastest from memory with this alignment. No call needs more than their type's. */
#define FUSENORM_MATRIX_ALIGNMENT 64

/* Weights of [outputs, inputs], as in PyTorch's nn.Linear and in a GGUF file: plain rows, in the
 * caller's memory. A product only reads them, and keeps nothing of them. */
typedef struct fusenorm_matrix {
  size_t size;        /* sizeof(fusenorm_matrix). */
  fusenorm_type type; /* Any but I8 and Q8_K. */
  size_t outputs;     /* Its rows; at least 1. */
  size_t inputs;      /* Its columns; at least 1, and whole quant blocks. */
  void* data;         /* Only fusenorm_pack writes to it. */
  size_t bytes; /* Of that memory, which must hold the rows. But for packing, 0 leaves it unsaid. */
  size_t stride; /* Bytes from one row to the next; 0 means dense. */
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

/* The matrix that is the host's own rows, where they lie. */
FUSENORM_PRODUCT_INIT fusenorm_matrix fusenorm_matrix_of(fusenorm_input rows, size_t outputs,
                                                         size_t inputs) {
  fusenorm_matrix matrix = fusenorm_matrix_init(rows.type, outputs, inputs);
  memcpy(&matrix.data, &rows.data, sizeof(matrix.data));
  matrix.stride = rows.stride;
  return matrix;
}

/* The memory to allocate for packing a matrix of this type, shape and stride: that of its rows,
 * rounded up to a multiple of FUSENORM_MATRIX_ALIGNMENT. */
FUSENORM_API fusenorm_status fusenorm_matrix_bytes(const fusenorm_matrix* matrix, size_t* bytes);

/* Writes `rows` of the matrix, from `first_row` on, from `weights` of [rows, inputs]. Weights of
 * the matrix's type keep their bits. Floats may also be rounded to another float type, or quantized
 * to Q8_0; refused are then NaN and Inf when quantizing, and any finite weight that would overflow.
 * Threads may pack different rows at once. */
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
    FUSENORM_APPLY_NOTHING = 0,
    FUSENORM_APPLY_GELU = 16,       /* By erf. */
    FUSENORM_APPLY_GELU_TANH = 17,  /* The tanh approximation. */
    FUSENORM_APPLY_QUICK_GELU = 18, /* x * sigmoid(1.702 x). */
    FUSENORM_APPLY_SILU = 19,       /* x * sigmoid(x). */
    FUSENORM_APPLY_RELU = 20,       /* max(x, 0). */
    FUSENORM_APPLY_SOFT_CAP = 21,   /* soft_cap * tanh(x / soft_cap). */
    /* gpt-oss's, with a gate: quick_gelu(min(gate, limit)) * (1 + the other, within +-limit). */
    FUSENORM_APPLY_CLAMPED_SWIGLU = 22,
} fusenorm_function;

#define FUSENORM_MOST_EXPERTS 4096

/* One call. For each row of x, in float32, rounded or quantized once to y's type:
 *
 *   y = activation(weights x + bias)                        or, with a gate,
 *   y = activation(gate x + gate_bias) * (weights x + bias)
 *
 * Quantized weights multiply quantized rows, in exact integers within each quant block of x: Q8_K
 * if their own blocks are of 256, and otherwise Q8_0. A float x is quantized for them here, to the
 * bits that a norm would write; it is faster to pass those. All of them also take Q8_0.
 *
 * A row's bits depend on neither the other rows, nor the threads, nor whether the target is AVX2,
 * AVX-512 or NEON. y may share no byte with another operand. */
typedef struct fusenorm_product_args {
  size_t size;                    /* sizeof(fusenorm_product_args). */
  size_t rows;                    /* Tokens. With 0 a call does nothing. */
  const fusenorm_matrix* weights; /* Required. */
  fusenorm_input x;               /* [rows, inputs], required: of a float type, Q8_0 or Q8_K. */
  fusenorm_input bias;            /* [outputs]; absent means none. */
  fusenorm_output y;              /* [rows, outputs], required: of a float type, or Q8_0. */

  fusenorm_function activation; /* None by default. */
  float soft_cap;               /* Positive for FUSENORM_APPLY_SOFT_CAP, and otherwise 0. */

  const fusenorm_matrix* gate; /* Null, or of the type and shape of `weights`. */
  fusenorm_input gate_bias;    /* [outputs]; absent means none. */

  /* Optional memory for the call to work in, which makes one of many rows faster. It changes no
   * bit, and needs no alignment. Shards that run at the same time each need their own. */
  void* workspace;
  size_t workspace_bytes; /* At least fusenorm_product_workspace_bytes. */

  /* Nonzero lets the call round x to bf16 for bf16 weights, which it does where the CPU has a dot
   * product of those. Each term is then within 2^-8 of its size, or of 0 if a factor or a sum is
   * under 2^-126, and the bits may depend on the CPU and the number of rows. */
  int narrow;
  float limit; /* Positive for FUSENORM_APPLY_CLAMPED_SWIGLU, and otherwise 0. */

  /* A mixture of experts. `weights` and `gate` are then the first of `experts` matrices each, and a
   * bias is [experts, outputs]. Each token is multiplied by the `used` experts that its ids name,
   * so y has rows * used rows, with the bits that each expert alone would give. An expert that no
   * token names is not read. Without `ids`, all of these are 0. */
  const int32_t* ids;        /* [rows, used]. One that is out of range is an error. */
  size_t ids_stride;         /* Bytes from one token's to the next; 0 means dense. */
  size_t used;               /* At least 1. */
  size_t experts;            /* From 1 to FUSENORM_MOST_EXPERTS. */
  size_t expert_stride;      /* Bytes from one matrix to the next; 0 means outputs * its stride. */
  size_t gate_expert_stride; /* Likewise. So gate and weights may be halves of the same matrices. */
  int x_for_each_id;    /* Nonzero if x too has rows * used rows, as after another such call. */
  int allows_no_expert; /* Nonzero makes an id of -1 give a row of zeros. */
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

/* The workspace for a pool of `threads` threads, or with 1 for a shard. It is 0 if the call gains
 * nothing from one, and under the size of a second-level cache for each thread. It depends on the
 * types, the shapes, `narrow` and whether there is a gate, and on no `data`. */
FUSENORM_API fusenorm_status fusenorm_product_workspace_bytes(const fusenorm_product_args* args,
                                                              size_t threads, size_t* bytes);

/* Runs the call. One too small to gain from the pool runs on the calling thread. */
FUSENORM_API fusenorm_status fusenorm_run_product(const fusenorm_product_args* args,
                                                  fusenorm_pool* pool);

/* Runs share `index` of `count`, for threads that the host already has running. The call is
 * complete when every index in [0, count) has returned. */
FUSENORM_API fusenorm_status fusenorm_run_product_shard(const fusenorm_product_args* args,
                                                        size_t index, size_t count);

/* Rounds, quantizes or widens [rows, cols]. Each of x and y is of a float type, Q8_0 or Q8_K, and
 * they share no byte. For rows that several products read, and that do not come from a norm. */
FUSENORM_API fusenorm_status fusenorm_convert(size_t rows, size_t cols, fusenorm_input x,
                                              fusenorm_output y, fusenorm_pool* pool);

/* Names the kernel that multiplies weights of this type here: a SIMD target, "avx512_vnni" or
 * "neon_dotprod". The name is never freed. */
FUSENORM_API fusenorm_status fusenorm_product_kernel(fusenorm_type type, const char** name);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* FUSENORM_PRODUCT_H_ */
