/* Fused norm nodes for a ggml graph on the CPU backend. They run on ggml's own threads. Compiles as
 * C11 and as C++; link fusenorm::kernels.
 *
 * Each function normalizes along ne[0]. Tensors are F32, F16 or BF16, in any mix. `residual` has
 * the shape of x. `weight` and `bias` are vectors of ne[0], or null. `type` is the result's, and
 * may also be Q8_0 or Q8_K, which ggml_mul_mat takes as its second operand without converting it.
 * That needs weights in plain CPU buffers: ggml's repacked weights, llama.cpp's default for Q4_0
 * and Q4_K, take only F32, and ggml aborts on any other. fusenorm_ggml_mul_mat refuses that.
 *
 * A function returns null, and adds nothing, where fusenorm_ggml_check gives a reason. */

#ifndef FUSENORM_GGML_NODES_H_
#define FUSENORM_GGML_NODES_H_

#include <float.h>
#include <ggml-backend.h>
#include <ggml.h>

#include "fusenorm/fusenorm.h"

/* ---- Not for callers: the names in this part may change ---- */

/* A node's settings. They travel in its userdata pointer itself, so nothing need outlive a call. */
typedef struct fusenorm_ggml_settings {
  float eps;
  uint8_t kind;
  uint8_t type;     /* Of y, as a ggml_type. */
  uint8_t operands; /* Bit i says that operand i of x, residual, weight and bias is a source. */
  uint8_t with_sum; /* The node is bytes: y, then the sum. */
} fusenorm_ggml_settings;

typedef char fusenorm_ggml_needs_64_bits[sizeof(fusenorm_ggml_settings) == sizeof(void*) ? 1 : -1];

/* The fusenorm_type, or -1. */
static inline int fusenorm_ggml_type(enum ggml_type type) {
  if (type == GGML_TYPE_F32) return FUSENORM_F32;
  if (type == GGML_TYPE_F16) return FUSENORM_F16;
  if (type == GGML_TYPE_BF16) return FUSENORM_BF16;
  if (type == GGML_TYPE_Q8_0) return FUSENORM_Q8_0;
  return type == GGML_TYPE_Q8_K ? FUSENORM_Q8_K : -1;
}

static inline int fusenorm_ggml_is_float(const struct ggml_tensor* tensor) {
  return tensor->type == GGML_TYPE_F32 || tensor->type == GGML_TYPE_F16 ||
         tensor->type == GGML_TYPE_BF16;
}

/* The bytes from row to row, or 0 unless the rows are dense and evenly spaced. */
static inline size_t fusenorm_ggml_stride(const struct ggml_tensor* tensor) {
  const size_t row = ggml_row_size(tensor->type, tensor->ne[0]);
  size_t stride = 0;
  size_t expected = 0;
  if (tensor->nb[0] != ggml_type_size(tensor->type)) return 0;
  for (int axis = 1; axis < GGML_MAX_DIMS; ++axis) {
    if (tensor->ne[axis] == 1) continue;
    if (stride == 0) stride = expected = tensor->nb[axis];
    if (tensor->nb[axis] != expected || stride < row) return 0;
    expected *= (size_t)tensor->ne[axis];
  }
  return stride == 0 ? row : stride;
}

/* The bytes of a dense tensor shaped like x, padded to a cache line. */
static inline size_t fusenorm_ggml_bytes(const struct ggml_tensor* x, enum ggml_type type) {
  return GGML_PAD(ggml_row_size(type, x->ne[0]) * (size_t)ggml_nrows(x), (size_t)64);
}

static inline void fusenorm_ggml_compute(struct ggml_tensor* node, int ith, int nth, void* data) {
  fusenorm_ggml_settings settings;
  memcpy(&settings, &data, sizeof(settings));
  const struct ggml_tensor* x = node->src[0];
  const enum ggml_type type = (enum ggml_type)settings.type;
  fusenorm_args args = fusenorm_args_init((fusenorm_kind)settings.kind, (size_t)ggml_nrows(x),
                                          (size_t)x->ne[0], settings.eps);
  fusenorm_input* const inputs[4] = {&args.x, &args.residual, &args.weight, &args.bias};
  for (int operand = 0, source = 0; operand < 4; ++operand) {
    if ((settings.operands >> operand & 1) == 0) continue;
    const struct ggml_tensor* tensor = node->src[source++];
    inputs[operand]->data = tensor->data;
    inputs[operand]->type = (fusenorm_type)fusenorm_ggml_type(tensor->type);
    inputs[operand]->stride = fusenorm_ggml_stride(tensor);
  }
  args.y.data = node->data;
  args.y.type = (fusenorm_type)fusenorm_ggml_type(type);
  if (settings.with_sum) {
    args.sum.data = (char*)node->data + fusenorm_ggml_bytes(x, type);
    args.sum.type = args.residual.type;
  }
  /* A custom op cannot fail. Should the memory be misaligned, NaN is better than stale values. */
  if (fusenorm_run_shard(&args, (size_t)ith, (size_t)nth) != FUSENORM_OK && ith == 0) {
    memset(node->data, 0xFF, ggml_nbytes(node));
  }
}

/* A dense tensor shaped like x, at `offset` in a node of bytes. ggml has no view that retypes. */
static inline struct ggml_tensor* fusenorm_ggml_part(struct ggml_context* ctx,
                                                     struct ggml_tensor* bytes, size_t offset,
                                                     const struct ggml_tensor* x,
                                                     enum ggml_type type) {
  struct ggml_tensor* part =
      ggml_view_1d(ctx, bytes, (int64_t)fusenorm_ggml_bytes(x, type), offset);
  part->type = type;
  memcpy(part->ne, x->ne, sizeof(part->ne));
  part->nb[0] = ggml_type_size(type);
  part->nb[1] = ggml_row_size(type, x->ne[0]);
  part->nb[2] = part->nb[1] * (size_t)x->ne[1];
  part->nb[3] = part->nb[2] * (size_t)x->ne[2];
  return part;
}

/* Whether ggml_set_output on a view keeps the memory beneath it. In b9222 it does not, and ggml has
 * no version number that a header could ask. */
static inline int fusenorm_ggml_keeps_views(void) {
  struct ggml_tensor base;
  struct ggml_tensor view;
  memset(&base, 0, sizeof(base));
  memset(&view, 0, sizeof(view));
  view.view_src = &base;
  ggml_set_output(&view);
  return (base.flags & GGML_TENSOR_FLAG_OUTPUT) != 0;
}

/* x + residual in the residual's type, by ggml. Its add takes only that type or F32 for x. */
static inline struct ggml_tensor* fusenorm_ggml_sum(struct ggml_context* ctx, struct ggml_tensor* x,
                                                    struct ggml_tensor* residual) {
  if (fusenorm_ggml_stride(x) == 0) x = ggml_cont(ctx, x);
  if (fusenorm_ggml_stride(residual) == 0) residual = ggml_cont(ctx, residual);
  if (x->type != residual->type && x->type != GGML_TYPE_F32) x = ggml_cast(ctx, x, GGML_TYPE_F32);
  return ggml_add(ctx, residual, x);
}

/* ---- Nodes ---- */

/* Why these operands are refused, or null if they are not. */
static inline const char* fusenorm_ggml_check(const struct ggml_tensor* x,
                                              const struct ggml_tensor* residual,
                                              const struct ggml_tensor* weight,
                                              const struct ggml_tensor* bias, float eps,
                                              enum ggml_type type) {
  const char* target;
  if (!x || !fusenorm_ggml_is_float(x)) return "x must be an F32, F16 or BF16 tensor";
  if (residual && !(fusenorm_ggml_is_float(residual) && ggml_are_same_shape(residual, x))) {
    return "residual must be an F32, F16 or BF16 tensor with the shape of x";
  }
  if (weight &&
      !(fusenorm_ggml_is_float(weight) && ggml_is_vector(weight) && weight->ne[0] == x->ne[0])) {
    return "weight must be an F32, F16 or BF16 vector as long as a row of x";
  }
  if (bias && !(fusenorm_ggml_is_float(bias) && ggml_is_vector(bias) && bias->ne[0] == x->ne[0])) {
    return "bias must be an F32, F16 or BF16 vector as long as a row of x";
  }
  if (!(eps >= 0 && eps <= FLT_MAX)) return "eps must be finite and not negative";
  if (fusenorm_ggml_type(type) < 0) return "type must be F32, F16, BF16, Q8_0 or Q8_K";
  if (x->ne[0] % ggml_blck_size(type) != 0) return "the block of type must divide a row of x";
  return fusenorm_target(&target) == FUSENORM_OK ? NULL : fusenorm_last_error();
}

/* norm(x + residual) * weight + bias. Unless `sum` is null, *sum becomes x + residual, in the
 * residual's type, or x itself if `residual` is null. Either may be given to ggml_set_output. */
static inline struct ggml_tensor* fusenorm_ggml_add_norm(
    struct ggml_context* ctx, fusenorm_kind kind, struct ggml_tensor* x,
    struct ggml_tensor* residual, struct ggml_tensor* weight, struct ggml_tensor* bias, float eps,
    enum ggml_type type, struct ggml_tensor** sum) {
  if (fusenorm_ggml_check(x, residual, weight, bias, eps, type)) return NULL;
  if (residual && sum && !fusenorm_ggml_keeps_views()) {
    /* Each needs a node of its own. Marking a shared one would hold every layer's memory. */
    x = fusenorm_ggml_sum(ctx, x, residual);
    residual = NULL;
  }
  fusenorm_ggml_settings settings = {eps, (uint8_t)kind, (uint8_t)type, 0, residual && sum};
  struct ggml_tensor* const operands[4] = {x, residual, weight, bias};
  struct ggml_tensor* sources[4];
  int count = 0;
  for (int operand = 0; operand < 4; ++operand) {
    struct ggml_tensor* tensor = operands[operand];
    if (!tensor) continue;
    sources[count++] = fusenorm_ggml_stride(tensor) != 0 ? tensor : ggml_cont(ctx, tensor);
    settings.operands |= (uint8_t)(1 << operand);
  }
  void* data;
  memcpy(&data, &settings, sizeof(data));
  if (!residual || !sum) {
    if (sum) *sum = x;
    return ggml_custom_4d(ctx, type, x->ne[0], x->ne[1], x->ne[2], x->ne[3], sources, count,
                          fusenorm_ggml_compute, GGML_N_TASKS_MAX, data);
  }
  /* A node has one result, so both lie in it. */
  const size_t y_bytes = fusenorm_ggml_bytes(x, type);
  const size_t bytes = y_bytes + fusenorm_ggml_bytes(x, residual->type);
  struct ggml_tensor* both = ggml_custom_4d(ctx, GGML_TYPE_I8, (int64_t)bytes, 1, 1, 1, sources,
                                            count, fusenorm_ggml_compute, GGML_N_TASKS_MAX, data);
  *sum = fusenorm_ggml_part(ctx, both, y_bytes, x, residual->type);
  return fusenorm_ggml_part(ctx, both, 0, x, type);
}

/* In place of ggml_rms_norm and ggml_mul. */
static inline struct ggml_tensor* fusenorm_ggml_rms_norm(struct ggml_context* ctx,
                                                         struct ggml_tensor* x,
                                                         struct ggml_tensor* weight, float eps,
                                                         enum ggml_type type) {
  return fusenorm_ggml_add_norm(ctx, FUSENORM_RMS_NORM, x, NULL, weight, NULL, eps, type, NULL);
}

/* In place of ggml_norm, ggml_mul and ggml_add. */
static inline struct ggml_tensor* fusenorm_ggml_layer_norm(struct ggml_context* ctx,
                                                           struct ggml_tensor* x,
                                                           struct ggml_tensor* weight,
                                                           struct ggml_tensor* bias, float eps,
                                                           enum ggml_type type) {
  return fusenorm_ggml_add_norm(ctx, FUSENORM_LAYER_NORM, x, NULL, weight, bias, eps, type, NULL);
}

/* Why ggml cannot multiply these weights by x, a result of the above, or null if it can. The
 * weights must already be in their buffer. */
static inline const char* fusenorm_ggml_check_mul_mat(const struct ggml_tensor* weights,
                                                      const struct ggml_tensor* x) {
  if (!weights || !x) return "weights and x must be tensors";
  if (weights->ne[0] != x->ne[0]) return "a row of weights must be as long as a row of x";
  if (!ggml_is_quantized(x->type)) return NULL;
  ggml_backend_buffer_t buffer = weights->view_src ? weights->view_src->buffer : weights->buffer;
  if (buffer && !ggml_backend_buffer_is_host(buffer)) {
    return "weights are not in a plain CPU buffer, and repacked ones take only an F32 x";
  }
  const int64_t block = ggml_is_quantized(weights->type) ? ggml_blck_size(weights->type) : 0;
  const int with_sums = weights->type == GGML_TYPE_Q4_1 || weights->type == GGML_TYPE_Q5_1;
  if (block == 0 || with_sums || (block == 256) != (x->type == GGML_TYPE_Q8_K)) {
    return "x must be F32, or what ggml multiplies these weights by: Q8_K for the K-quants, and "
           "Q8_0 for Q8_0, Q4_0 and Q5_0";
  }
  return NULL;
}

/* ggml_mul_mat, or null where fusenorm_ggml_check_mul_mat gives a reason. */
static inline struct ggml_tensor* fusenorm_ggml_mul_mat(struct ggml_context* ctx,
                                                        struct ggml_tensor* weights,
                                                        struct ggml_tensor* x) {
  return fusenorm_ggml_check_mul_mat(weights, x) ? NULL : ggml_mul_mat(ctx, weights, x);
}

#endif /* FUSENORM_GGML_NODES_H_ */
