/* fusenorm's C ABI for running transformers. Compiles as C11 and as C++. Not in fusenorm::kernels.
 *
 * A model is immutable, and any number of threads may share it. A session holds one caller's
 * working memory and KV cache, and is used by one thread at a time. As in fusenorm.h, no function
 * aborts, prints or throws, one that fails has changed nothing, and every struct that has an init
 * function starts with its own size and only ever gains fields whose default is 0. */

#ifndef FUSENORM_MODEL_H_
#define FUSENORM_MODEL_H_

#include "fusenorm/fusenorm.h"

#ifdef __cplusplus
extern "C" {
#endif

#ifndef FUSENORM_MODEL_INIT
#define FUSENORM_MODEL_INIT static inline /* As FUSENORM_INIT. */
#endif

/* Defines name_init(), which returns the struct with every field at its default. */
#define FUSENORM_DEFINE_INIT(name)             \
  FUSENORM_MODEL_INIT name name##_init(void) { \
    name value;                                \
    memset(&value, 0, sizeof(value));          \
    value.size = sizeof(value);                \
    return value;                              \
  }

/* ---- Models ---- */

typedef struct fusenorm_model fusenorm_model;

typedef struct fusenorm_model_options {
  size_t size; /* sizeof(fusenorm_model_options). */
  int no_fuse; /* Nonzero leaves adds, norms, RoPE and quantizing as separate nodes. The bits are
                  the same. */
  /* Null keeps the stored types, and exact float32 arithmetic. "q8_0" quantizes each matrix whose
   * depth 32 divides, and the rows that it multiplies: faster, smaller and less accurate. */
  const char* weights;
} fusenorm_model_options;
FUSENORM_DEFINE_INIT(fusenorm_model_options)

/* Loads a Hugging Face folder: config.json and safetensors. Null options mean the defaults. The
 * pool, which may be null, is used during this call only, and so are the files. */
FUSENORM_API fusenorm_status fusenorm_model_load(const char* folder,
                                                 const fusenorm_model_options* options,
                                                 fusenorm_pool* pool, fusenorm_model** model);

/* Its sessions keep what they need and may outlive it. Null is ignored. */
FUSENORM_API void fusenorm_model_destroy(fusenorm_model* model);

typedef struct fusenorm_model_info {
  size_t size;        /* sizeof(fusenorm_model_info). */
  const char* family; /* config.json's model_type, or "blocks". Lives as long as the model. */
  int causal;         /* Nonzero for a decoder, whose sessions have a KV cache; 0 for an encoder. */
  size_t layers;      /* Blocks in the stack. */
  size_t hidden;      /* Width of the hidden state. */
  size_t vocabulary;  /* Token ids are below this. 0 for blocks, which take hidden states. */
  size_t token_types; /* Token types are below this. 0 if the model has none. */
  size_t output_cols; /* Floats in a row of output: vocabulary for logits, otherwise hidden. */
  /* The most tokens in a sequence: the length of a learned position table, or SIZE_MAX. */
  size_t max_positions;
  size_t weight_bytes; /* Memory that the weights take. */
  /* The graph as text, one node a line: "%out, ... = op(%in, ...) details". A fused residual add
   * and norm is the op "add_norm". Lives as long as the model. */
  const char* graph;
} fusenorm_model_info;
FUSENORM_DEFINE_INIT(fusenorm_model_info)

/* Fills the first info->size bytes of `info`. */
FUSENORM_API fusenorm_status fusenorm_model_get_info(const fusenorm_model* model,
                                                     fusenorm_model_info* info);

typedef FUSENORM_ENUM(fusenorm_token_role){
    /* eos_token_id of generation_config.json or, if that lacks the key, of config.json. */
    FUSENORM_END_TOKEN = 0, FUSENORM_BEGIN_TOKEN = 1, /* bos_token_id of both files. */
    FUSENORM_PAD_TOKEN = 2,                           /* pad_token_id of both files. */
} fusenorm_token_role;

/* Points `*ids` at the ids that had a role when the model loaded, and sets `*count`, which may be
 * 0. They live as long as the model. A model runs without them, so if the end ids could not be
 * read, it is this call that gives FUSENORM_BAD_FILE. The other roles have what could be read. */
FUSENORM_API fusenorm_status fusenorm_model_special_ids(const fusenorm_model* model,
                                                        fusenorm_token_role role,
                                                        const int32_t** ids, size_t* count);

/* The token that transformers' greedy search takes after `ids`, the whole sequence, of which the
 * last `generated` came from this call. `logits` is the last id's row. It follows the folder's
 * repetition_penalty, no_repeat_ngram_size, min_length, min_new_tokens, suppress_tokens and
 * begin_suppress_tokens. Any other setting that would change the token gives FUSENORM_UNSUPPORTED.
 */
FUSENORM_API fusenorm_status fusenorm_model_next_token(const fusenorm_model* model,
                                                       const float* logits, const int32_t* ids,
                                                       size_t count, size_t generated,
                                                       int32_t* token);

/* ---- Blocks without a checkpoint ---- */

typedef FUSENORM_ENUM(fusenorm_placement){
    FUSENORM_PRE_NORM = 0,  /* h + f(norm(h)), as in GPT-2 and Llama. */
    FUSENORM_POST_NORM = 1, /* norm(h + f(h)), as in BERT. */
} fusenorm_placement;

typedef FUSENORM_ENUM(fusenorm_activation){
    FUSENORM_GELU = 0,       /* By erf. */
    FUSENORM_GELU_TANH = 1,  /* The tanh approximation. */
    FUSENORM_QUICK_GELU = 2, /* x * sigmoid(1.702 x). */
    FUSENORM_SILU = 3,       /* x * sigmoid(x). */
    FUSENORM_RELU = 4,       /* max(x, 0). */
} fusenorm_activation;

/* A matrix with its bias, or a norm's weight and bias. A matrix is [outputs, inputs], as in
 * PyTorch's nn.Linear, and may have a stride. */
typedef struct fusenorm_parameters {
  fusenorm_input weight; /* Required of a matrix. For a norm, absent means 1. */
  fusenorm_input bias;   /* [outputs]; absent means none. */
} fusenorm_parameters;

/* One block: self-attention, then down(activation(up(h))), or with a gate
 * down(activation(gate(h)) * up(h)). Each has a residual connection and a norm. */
typedef struct fusenorm_block_weights {
  size_t size;                        /* sizeof(fusenorm_block_weights). */
  fusenorm_parameters attention_norm; /* [hidden]. */
  fusenorm_parameters query;          /* [heads * head_dim, hidden]. */
  fusenorm_parameters key;            /* [kv_heads * head_dim, hidden]. */
  fusenorm_parameters value;          /* [kv_heads * head_dim, hidden]. */
  fusenorm_parameters output;         /* [hidden, heads * head_dim]. */
  fusenorm_parameters mlp_norm;       /* [hidden]. */
  fusenorm_parameters gate;           /* [intermediate, hidden]; absent for a plain MLP. */
  fusenorm_parameters up;             /* [intermediate, hidden]. */
  fusenorm_parameters down;           /* [hidden, intermediate]. */
} fusenorm_block_weights;
FUSENORM_DEFINE_INIT(fusenorm_block_weights)

typedef struct fusenorm_block_config {
  size_t size;                    /* sizeof(fusenorm_block_config). */
  size_t hidden;                  /* Width of the hidden state; required. No width exceeds 2^20. */
  size_t intermediate;            /* Width inside the MLP; required. */
  size_t heads;                   /* Query heads; required. */
  size_t kv_heads;                /* Key and value heads. Divides heads; 0 means heads. */
  size_t head_dim;                /* Width of a head; 0 means hidden / heads. */
  fusenorm_placement placement;   /* Pre-norm by default. */
  fusenorm_kind norm;             /* LayerNorm by default. */
  float eps;                      /* Of every norm; 0 means 1e-5. */
  fusenorm_activation activation; /* GELU by default. */
  int causal;                     /* Nonzero makes a decoder: a token sees no later one. */
  size_t sliding_window; /* Decoders only: tokens that one sees, itself included; 0 means all. */
  double rope_theta;     /* Base of the rotary embedding, with halves paired; 0 means none. */
  fusenorm_parameters final_norm; /* [hidden]. If given, a norm follows the last block. */
} fusenorm_block_config;
FUSENORM_DEFINE_INIT(fusenorm_block_config)

/* Builds a stack of `count` blocks that maps hidden states to hidden states. The weights are
 * copied, so the caller may free them. `options` and `pool` are as in fusenorm_model_load. */
FUSENORM_API fusenorm_status fusenorm_model_from_blocks(
    const fusenorm_block_config* config, const fusenorm_block_weights* blocks, size_t count,
    const fusenorm_model_options* options, fusenorm_pool* pool, fusenorm_model** model);

/* ---- Sessions ---- */

typedef struct fusenorm_session fusenorm_session;

typedef struct fusenorm_session_options {
  size_t size; /* sizeof(fusenorm_session_options). */
  /* The most tokens in a sequence, and so the size of a decoder's KV cache. 0 means the length that
   * config.json gives, up to 4096. More than max_positions is an error. Memory is reserved for all
   * of it, and becomes resident as it is used. */
  size_t context;
  int profile; /* Nonzero times every op; see fusenorm_session_profile. */
} fusenorm_session_options;
FUSENORM_DEFINE_INIT(fusenorm_session_options)

/* Null options mean the defaults. All of a session's memory is allocated here. */
FUSENORM_API fusenorm_status fusenorm_session_create(const fusenorm_model* model,
                                                     const fusenorm_session_options* options,
                                                     fusenorm_session** session);

/* Null is ignored. */
FUSENORM_API void fusenorm_session_destroy(fusenorm_session* session);

/* One call. A decoder appends the tokens to its sequence. An encoder keeps nothing between calls,
 * and takes any number of sequences laid end to end. All arrays are dense. */
typedef struct fusenorm_step {
  size_t size;                /* sizeof(fusenorm_step). */
  size_t tokens;              /* In all sequences together; at least 1. */
  const int32_t* ids;         /* [tokens], for a model with a vocabulary. */
  const float* hidden;        /* [tokens, hidden], for blocks. */
  const int32_t* token_types; /* [tokens], for a model that has them; null means type 0. */
  const size_t* lengths;      /* Encoders: [sequences], summing to tokens; null means one. */
  size_t sequences;           /* Entries in `lengths`. */
  int last_only;              /* Decoders: nonzero computes the last token's row alone. */
  /* Receives [tokens, output_cols], or one row with last_only: a decoder's logits, or else the last
   * hidden state. It may be `hidden` itself, and otherwise overlaps no input. */
  float* output;
  size_t output_floats; /* How many floats `output` has room for. */
  /* Encoders: null, or how many of each sequence's first tokens are attended to, from 1 to its
   * length. The others are padding: they have rows of output, and no effect on any other row. */
  const size_t* unpadded;
} fusenorm_step;
FUSENORM_DEFINE_INIT(fusenorm_step)

/* Runs a step, allocating nothing. The bits of a token's row depend on neither the pool, nor how
 * its sequence was cut into steps, nor the other sequences in a batch. If a sequence would exceed
 * the context, the status is FUSENORM_CONTEXT_FULL and the session is as it was. */
FUSENORM_API fusenorm_status fusenorm_session_run(fusenorm_session* session,
                                                  const fusenorm_step* step, fusenorm_pool* pool);

/* Gives the status that fusenorm_session_run would for the step's inputs, and runs nothing. It does
 * not look at `output`, so a caller can ask before allocating that, or before cutting the step up.
 */
FUSENORM_API fusenorm_status fusenorm_session_check(const fusenorm_session* session,
                                                    const fusenorm_step* step);

/* Keeps the first `position` tokens and forgets the rest, in constant time. Later steps give the
 * bits that they would have without those. More than the session holds is an error. */
FUSENORM_API fusenorm_status fusenorm_session_truncate(fusenorm_session* session, size_t position);

/* Forgets the sequence and the profile. */
FUSENORM_API fusenorm_status fusenorm_session_reset(fusenorm_session* session);

typedef struct fusenorm_session_info {
  size_t size;        /* sizeof(fusenorm_session_info). */
  size_t context;     /* The most tokens in a sequence. */
  size_t position;    /* Tokens in the KV cache; always 0 for an encoder. */
  size_t arena_bytes; /* Memory reserved for activations and scratch. */
  size_t cache_bytes; /* Memory reserved for the KV cache. */
  /* A longer step runs in chunks of up to this many tokens, or of one longer sequence of an
   * encoder. So a caller who wants control back sooner loses no speed by steps of this size. */
  size_t chunk_tokens;
} fusenorm_session_info;
FUSENORM_DEFINE_INIT(fusenorm_session_info)

/* Fills the first info->size bytes of `info`. */
FUSENORM_API fusenorm_status fusenorm_session_get_info(const fusenorm_session* session,
                                                       fusenorm_session_info* info);

typedef struct fusenorm_op_time {
  const char* op; /* As in the graph's text, such as "matmul" or "add_norm". Never freed. */
  int is_norm;    /* Nonzero for the norms, and for residual adds whether fused with one or not. */
  uint64_t calls; /* Since the session was created or reset. */
  double seconds; /* Wall time of those calls. */
} fusenorm_op_time;

/* Points `*times` at one entry for each kind of op, valid until the session is next used, and sets
 * `*count`. There are none unless the session was created with `profile`. */
FUSENORM_API fusenorm_status fusenorm_session_profile(const fusenorm_session* session,
                                                      const fusenorm_op_time** times,
                                                      size_t* count);

#undef FUSENORM_DEFINE_INIT

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* FUSENORM_MODEL_H_ */
