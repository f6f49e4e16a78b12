/* fusenorm's C ABI for normalization kernels. Compiles as C11 and as C++.
 *
 * Every function may be called from any thread, also with one pool. None aborts, prints or throws.
 * A function that fails has written nothing, but see FUSENORM_NAN_ROW, and fusenorm_last_error()
 * says why. A call uses at most FUSENORM_STACK_BYTES of the stack of each thread that it runs on.
 */

#ifndef FUSENORM_FUSENORM_H_
#define FUSENORM_FUSENORM_H_

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef _WIN32
#define FUSENORM_API
#else
#define FUSENORM_API __attribute__((visibility("default")))
#endif

#define FUSENORM_STACK_BYTES (100 * 1024)

/* A struct is right when it is zeroed and its size is set. Its init function does that, inline, so
 * that the size is this header's. The library also exports each one, for bindings that cannot read
 * a header; those return the struct as the library's own version declares it. */
#ifndef FUSENORM_INIT
#define FUSENORM_INIT static inline
#endif

#ifdef __cplusplus
/* A fixed underlying type makes any int that a C caller passes a value we may check. */
#define FUSENORM_ENUM(name) enum name : int
extern "C" {
#else
#define FUSENORM_ENUM(name) enum name
#endif

/* ---- Status and build ---- */

typedef FUSENORM_ENUM(fusenorm_status){
    FUSENORM_OK = 0,
    FUSENORM_INVALID_ARGUMENT = 1, /* A field or parameter is wrong. */
    FUSENORM_UNSUPPORTED = 2,      /* Well formed, but not implemented or not on this CPU. */
    FUSENORM_BAD_FILE = 3,         /* A file is missing, unreadable or malformed. */
    FUSENORM_OUT_OF_MEMORY = 4,
    FUSENORM_CONTEXT_FULL = 5, /* A session has no room for the tokens; it stays usable. */
    FUSENORM_INTERNAL_ERROR = 6,
    /* A row of y holds a NaN, which int8 with a fixed scale cannot show. The message names the
     * first such row. Its NaNs are code 0, and everything else is written as usual. */
    FUSENORM_NAN_ROW = 7,
} fusenorm_status;

/* Why this thread's latest failed call failed; "" if none has. Valid until its next failure. */
FUSENORM_API const char* fusenorm_last_error(void);

/* "major.minor.patch". */
FUSENORM_API const char* fusenorm_version(void);

/* Names the SIMD target in use: "avx512", "avx_vnni", "avx2", "neon" or "baseline". It is the CPU's
 * best, unless the environment variable FUSENORM_TARGET, read once, names another. If that one is
 * unknown or the CPU lacks it, this and every call that computes fail. */
FUSENORM_API fusenorm_status fusenorm_target(const char** name);

/* Lists the targets compiled in, best first: the name at `index`, or null past the last.
 * `*supported`, unless null, is set to whether this CPU can run it. */
FUSENORM_API const char* fusenorm_compiled_target(size_t index, int* supported);

/* ---- Threads ---- */

/* Wherever a pool is taken, null means the calling thread. Results never depend on the pool. */
typedef struct fusenorm_pool fusenorm_pool;

/* A pool of up to `threads` threads: the caller, one of its own, and oneTBB's workers. 0 means all
 * that affinity, the CPU quota and tbb::global_control allow. Where the system refuses a thread,
 * the pool is smaller. A call from a thread that uses oneTBB itself runs in that thread's arena.
 * Not part of fusenorm::kernels. With more than two threads, oneTBB leaves three cases unguarded:
 * - It can end the process if a worker cannot start. So this call counts the threads that can, and
 *   then starts them; something else may take the last ones between those two steps.
 * - If a thread that has itself used oneTBB forks while workers are busy, its child can hang in
 *   exit(). Such a child should end by _exit() or exec.
 * - A pool's arena is kept for the next pool, or they would pile up, so tbb::finalize fails. */
FUSENORM_API fusenorm_status fusenorm_pool_create(size_t threads, fusenorm_pool** pool);

typedef void (*fusenorm_task)(void* context, size_t index);

/* Calls task(context, i) once for each i in [0, count), on any threads and in any order, and
 * returns when all have returned. */
typedef void (*fusenorm_parallel_for)(void* host, size_t count, fusenorm_task task, void* context);

/* A pool over the host's own `threads` threads. `host` is passed to `parallel_for` as it is. */
FUSENORM_API fusenorm_status fusenorm_pool_wrap(fusenorm_parallel_for parallel_for, void* host,
                                                size_t threads, fusenorm_pool** pool);

/* How many threads a call can use; 1 for null. */
FUSENORM_API size_t fusenorm_pool_threads(const fusenorm_pool* pool);

/* No call may be using the pool. Null is ignored. */
FUSENORM_API void fusenorm_pool_destroy(fusenorm_pool* pool);

/* ---- Operands ---- */

typedef FUSENORM_ENUM(fusenorm_type){
    FUSENORM_F32 = 0, FUSENORM_F16 = 1, FUSENORM_BF16 = 2,
    /* Quantized, for the operands that name them. fusenorm_args.y takes each: */
    FUSENORM_I8 = 3,   /* int8 codes; see y_scales and y_fixed_scale. */
    FUSENORM_Q8_0 = 4, /* ggml's block: 34 bytes per 32 values, aligned to 2. */
    FUSENORM_Q8_K = 5, /* ggml's block: 292 bytes per 256 values, aligned to 4. */
    /* ggml's blocks, aligned to 2 if their size is even, for the weights of product.h alone: */
    FUSENORM_Q4_0 = 6,     /* 18 bytes per 32 values. */
    FUSENORM_Q5_0 = 7,     /* 22 per 32. */
    FUSENORM_Q4_K = 8,     /* 144 per 256. */
    FUSENORM_Q5_K = 9,     /* 176 per 256. */
    FUSENORM_Q6_K = 10,    /* 210 per 256. */
    FUSENORM_Q4_1 = 11,    /* 20 per 32. */
    FUSENORM_Q5_1 = 12,    /* 24 per 32. */
    FUSENORM_IQ4_NL = 13,  /* 18 per 32. */
    FUSENORM_MXFP4 = 14,   /* 17 per 32. */
    FUSENORM_Q2_K = 15,    /* 84 per 256. */
    FUSENORM_Q3_K = 16,    /* 110 per 256. */
    FUSENORM_IQ4_XS = 17,  /* 136 per 256. */
    FUSENORM_IQ3_XXS = 18, /* 98 per 256. */
    FUSENORM_IQ3_S = 19,   /* 110 per 256. */
    FUSENORM_IQ2_XXS = 20, /* 66 per 256. */
    FUSENORM_IQ2_XS = 21,  /* 74 per 256. */
    FUSENORM_IQ2_S = 22,   /* 82 per 256. */
    FUSENORM_TQ1_0 = 23,   /* 54 per 256. */
    FUSENORM_TQ2_0 = 24,   /* 66 per 256. */
} fusenorm_type;

/* Lists the types, which count up from 0: its name in lower case, such as "q4_k", or null past the
 * last. `*values` of it, one or a quant block, take `*bytes`. Either pointer may be null. */
FUSENORM_API const char* fusenorm_type_name(fusenorm_type type, size_t* values, size_t* bytes);

typedef struct fusenorm_input {
  const void* data;   /* Aligned to its element. Null means that the operand is absent. */
  fusenorm_type type; /* Types mix freely among operands. */
  size_t stride; /* Bytes from one row to the next; 0 means dense. Per-column operands ignore it. */
} fusenorm_input;

typedef struct fusenorm_output {
  void* data;         /* As in fusenorm_input. */
  fusenorm_type type; /* As in fusenorm_input. */
  size_t stride;      /* As in fusenorm_input. */
} fusenorm_output;

/* ---- LayerNorm and RMSNorm ---- */

typedef FUSENORM_ENUM(fusenorm_kind){
    FUSENORM_LAYER_NORM = 0, FUSENORM_RMS_NORM = 1,
    FUSENORM_L2_NORM = 2, /* RMSNorm with sum(s^2) in place of mean(s^2). */
} fusenorm_kind;

typedef FUSENORM_ENUM(fusenorm_gate_position){
    FUSENORM_GATE_AFTER = 0,  /* y * silu(gate), as in Qwen3-Next. */
    FUSENORM_GATE_BEFORE = 1, /* s * silu(gate) is normalized, as in Mamba 2. `sum` is not gated. */
} fusenorm_gate_position;

/* Welford's state for some values. All zeros is the state of no values. */
typedef struct fusenorm_moments {
  uint64_t count; /* How many values. */
  double mean;    /* Their mean. */
  double m2;      /* The sum of their squared distances from the mean. */
} fusenorm_moments;

/* One call. For each row, or each group of a row:
 *
 *   s = fma(x_scale, x + x_bias, residual)   rounded to sum's type, else residual's, else float32
 *   z = (s - mean) / sqrt(variance + eps)    or, for RMSNorm, s / sqrt(mean(s^2) + eps)
 *   y = z * (weight + weight_offset) + bias  in float32, rounded once to y's type
 *
 * `sum` may replace x or residual, and `y` those or gate: the same data, stride and element size.
 * Otherwise no output may share a byte with another operand. Interleaved rows share none.
 *
 * Start from fusenorm_args_init. Fields are only ever appended, and a later field's default is 0.
 */
typedef struct fusenorm_args {
  size_t size; /* sizeof(fusenorm_args). A smaller struct is zero-extended, a larger refused. */
  fusenorm_kind kind;  /* Which norm. */
  float eps;           /* Finite and not negative. */
  size_t rows;         /* Tokens. With 0 rows or 0 cols a call does nothing. */
  size_t cols;         /* Elements in a row. */
  float x_scale;       /* 0 means 1. */
  float weight_offset; /* 1 for Gemma's (1 + weight). Added to an absent weight's 1 as well. */

  fusenorm_input x;        /* [rows, cols], required. */
  fusenorm_input residual; /* [rows, cols]. */
  fusenorm_input weight;   /* [weight_cols]; absent means 1. */
  fusenorm_input bias;     /* [weight_cols]; absent means none. */
  fusenorm_output sum;     /* [rows, cols]; receives s. */
  fusenorm_output y;       /* [rows, cols], required. */

  fusenorm_input x_bias; /* [cols]. */
  size_t groups;         /* Equal parts of a row that are normalized apart (heads); 0 means 1. */
  size_t weight_cols; /* cols (0 means that), or cols / groups if groups share weight and bias. */

  fusenorm_input gate;                  /* [rows, cols]; multiplies by silu(gate). */
  fusenorm_gate_position gate_position; /* Where it does so. */

  /* Nonzero rounds z to the input's type (sum's, else residual's, else x's) before the weight is
   * applied, as transformers' Llama and the ONNX operators do. */
  int round_normalized;
  /* Nonzero normalizes s as float32, as SGLang does; only the stored `sum` is rounded. */
  int unrounded_sum;

  float y_fixed_scale; /* FUSENORM_I8: if positive, codes are y / this, saturated to [-128, 127]. */
  float* y_scales;     /* FUSENORM_I8 without a fixed scale: [rows], receives max|y| / 127. */

  float* mean;    /* [rows, groups], or null; receives the mean, 0 for RMSNorm. */
  float* inv_std; /* [rows, groups], or null; receives the factor 1 / sqrt(variance + eps). */

  /* [rows, groups], or null. Statistics to normalize with, in place of those of these columns. */
  const fusenorm_moments* moments;

  /* Nonzero first replaces x by its own RMSNorm, with eps and x_weight + weight_offset, rounded to
   * x's type, as Gemma does before its add. Not with groups, x_bias or x_scale. */
  int x_norm;
  fusenorm_input x_weight; /* [cols]; absent means 1. */

  /* adaLN: for each sample, y * (1 + scale) + shift, before any gate. Not with groups. */
  fusenorm_input scale; /* [rows / sample_rows, cols]; absent means 0. */
  fusenorm_input shift; /* Likewise. */
  size_t sample_rows;   /* Consecutive rows in a sample. Divides rows; 0 means all. */
} fusenorm_args;

FUSENORM_INIT fusenorm_args fusenorm_args_init(fusenorm_kind kind, size_t rows, size_t cols,
                                               float eps) {
  fusenorm_args args;
  memset(&args, 0, sizeof(args));
  args.size = sizeof(args);
  args.kind = kind;
  args.eps = eps;
  args.rows = rows;
  args.cols = cols;
  args.x_scale = 1.0f;
  return args;
}

/* Runs the call. One too small to gain from the pool runs on the calling thread. */
FUSENORM_API fusenorm_status fusenorm_run(const fusenorm_args* args, fusenorm_pool* pool);

/* Runs share `index` of `count` of the rows, for threads that the host already has running. The
 * call is complete when every index in [0, count) has returned. */
FUSENORM_API fusenorm_status fusenorm_run_shard(const fusenorm_args* args, size_t index,
                                                size_t count);

/* A call that has been checked and planned, in the caller's memory. It may be copied, and shared by
 * threads, within one process. It owns nothing. */
typedef struct fusenorm_prepared {
  uint64_t opaque[96];
} fusenorm_prepared;

/* Checks `args` as fusenorm_run would, and writes nothing but `prepared`. That keeps the call's
 * pointers, and none of the values that they point to. */
FUSENORM_API fusenorm_status fusenorm_prepare(const fusenorm_args* args,
                                              fusenorm_prepared* prepared);

/* Runs that call with these in place of its four `data`, with the same bits. `residual` and `sum`
 * are null just if they were then. */
FUSENORM_API fusenorm_status fusenorm_run_prepared(const fusenorm_prepared* prepared, const void* x,
                                                   const void* residual, void* sum, void* y,
                                                   fusenorm_pool* pool);

/* The same, as fusenorm_run_shard. */
FUSENORM_API fusenorm_status fusenorm_run_prepared_shard(const fusenorm_prepared* prepared,
                                                         const void* x, const void* residual,
                                                         void* sum, void* y, size_t index,
                                                         size_t count);

/* For rows that are split across machines: writes the Welford state of the values that `args` would
 * normalize to moments[rows, groups], and nothing else; `y` may be absent. Merge the slices'
 * states, then run each slice with fusenorm_args.moments. With 0 cols the states are empty. */
FUSENORM_API fusenorm_status fusenorm_compute_moments(const fusenorm_args* args,
                                                      fusenorm_moments* moments,
                                                      fusenorm_pool* pool);

/* Merges from[i] into into[i] for each i < count. Swapping the two gives the same bits. */
FUSENORM_API fusenorm_status fusenorm_merge_moments(fusenorm_moments* into,
                                                    const fusenorm_moments* from, size_t count);

/* ---- GroupNorm, InstanceNorm and BatchNorm ---- */

typedef FUSENORM_ENUM(fusenorm_channel_kind){
    FUSENORM_GROUP_NORM = 0,    /* Statistics per sample and group of channels. */
    FUSENORM_INSTANCE_NORM = 1, /* Per sample and channel. */
    FUSENORM_BATCH_NORM = 2,    /* Per channel, across the batch. */
} fusenorm_channel_kind;

typedef FUSENORM_ENUM(fusenorm_layout){
    FUSENORM_CHANNELS_FIRST = 0, /* [batch, channels, spatial] */
    FUSENORM_CHANNELS_LAST = 1,  /* [batch, spatial, channels] */
} fusenorm_layout;

/* y = (x - mean) / sqrt(variance + eps) * weight[channel] + bias[channel], over dense tensors:
 * every stride must be 0. `y` may be `x`. Start from fusenorm_channel_args_init. */
typedef struct fusenorm_channel_args {
  size_t size;                /* As in fusenorm_args. */
  fusenorm_channel_kind kind; /* Which norm. */
  fusenorm_layout layout;     /* Of x and y. Channels first by default. */
  size_t batch;               /* Samples. If this, channels or spatial is 0, a call does nothing. */
  size_t channels;            /* Channels in a sample. */
  size_t spatial;             /* The product of the remaining extents; 1 if there are none. */
  size_t groups;              /* GroupNorm only: required, and divides channels. */
  float eps;                  /* Finite and not negative. */
  int silu;                   /* Nonzero stores silu(y). */

  fusenorm_input x;      /* Required. */
  fusenorm_input weight; /* [channels]; absent means 1. */
  fusenorm_input bias;   /* [channels]; absent means none. */
  fusenorm_output y;     /* Required. */

  fusenorm_input running_mean;     /* BatchNorm only: [channels]. Absent: the batch's own. */
  fusenorm_input running_variance; /* Given or absent together with running_mean. */

  /* Null, or receive the statistics used: [batch, groups], [batch, channels] or [channels]. */
  float* mean;
  float* variance; /* As `mean`. Biased: divided by the count. */
} fusenorm_channel_args;

FUSENORM_INIT fusenorm_channel_args fusenorm_channel_args_init(fusenorm_channel_kind kind,
                                                               size_t batch, size_t channels,
                                                               size_t spatial, float eps) {
  fusenorm_channel_args args;
  memset(&args, 0, sizeof(args));
  args.size = sizeof(args);
  args.kind = kind;
  args.batch = batch;
  args.channels = channels;
  args.spatial = spatial;
  args.eps = eps;
  return args;
}

FUSENORM_API fusenorm_status fusenorm_run_channels(const fusenorm_channel_args* args,
                                                   fusenorm_pool* pool);

/* ---- WeightNorm ---- */

/* w[r] = g[r] * v[r] / ||v[r]||, for v and w of [rows, cols] and a dense g of [rows]. A row of
 * zeros gives zeros. `w` may be `v`. */
FUSENORM_API fusenorm_status fusenorm_weight_norm(size_t rows, size_t cols, fusenorm_input v,
                                                  fusenorm_input g, fusenorm_output w,
                                                  fusenorm_pool* pool);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* FUSENORM_FUSENORM_H_ */
