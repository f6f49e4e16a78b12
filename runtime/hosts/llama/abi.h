// All that the plug-in knows of ggml's ABI. It links to nothing of ggml's: functions, ops and types
// are found by name, and layouts.h checks these structs as it loads. A test holds them to ggml's
// headers.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_ABI_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_ABI_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>

#include "runtime/system/library.h"

namespace fusenorm::llama {

struct Backend;
struct Buffer;
struct BufferType;
struct Context;
struct Device;
struct Registration;  // It starts with an int, the version of the backends' API.

// The host's own numbers.
enum class OpNumber : int32_t {};
enum class TypeNumber : int32_t {};

struct Tensor {
  TypeNumber type;
  Buffer* buffer;
  int64_t ne[4];
  size_t nb[4];
  OpNumber op;
  int32_t op_params[16];
  int32_t flags;
  Tensor* src[10];
  Tensor* view_src;
  size_t view_offs;
  void* data;
  char name[64];
  void* extra;
  char padding[8];
};

// Older ones end sooner: see Layouts.
struct Graph {
  int size;
  int n_nodes;
  int n_leafs;
  Tensor** nodes;
  Tensor** grads;
  Tensor** grad_accs;
  Tensor** leafs;
  int32_t* use_counts;  // By a tensor's slot in the hash set.
  struct {
    size_t size;
    uint32_t* used;
    Tensor** keys;
  } visited_hash_set;
  int order;
  uint64_t uid;
};

struct InitParams {
  size_t mem_size;
  void* mem_buffer;
  bool no_alloc;
};

struct Feature {
  const char* name;
  const char* value;
};

inline constexpr int kOldestApi = 1, kNewestApi = 3;
inline constexpr size_t kObjectBytes = 32;  // Before each tensor in a context.
inline constexpr int32_t kInputFlag = 1, kOutputFlag = 2, kComputeFlag = 16;
inline constexpr int kSuccess = 0, kFailed = -1;
inline constexpr int kCpuDeviceType = 0, kComputeUsage = 2, kAllThreads = -1;
inline constexpr int kLogAlways = 0, kLogError = 4;
inline constexpr int kNormalRope = 0, kNeoxRope = 2, kMropeRope = 8, kVisionRope = 24,
                     kImropeRope = 40, kRopeSections = 4;
inline constexpr int kBf16Precision = 15, kQ8Precision = 30;  // A larger one is coarser.

using LogFunction = void(int, const char*, ...);
using CustomFunction = void (*)(Tensor*, int, int, void*);
using AbortFunction = void (*)(const char*);

// Each is a name after "ggml_", and its type. Without one of these, the plug-in stays out.
#define FUSENORM_GGML_NEEDED(X)                                                                 \
  X(tensor_overhead, size_t())                                                                  \
  X(init, Context*(InitParams))                                                                 \
  X(free, void(Context*))                                                                       \
  X(log_internal, LogFunction)                                                                  \
  X(op_name, const char*(OpNumber))                                                             \
  X(op_desc, const char*(const Tensor*))                                                        \
  X(type_name, const char*(TypeNumber))                                                         \
  X(type_size, size_t(TypeNumber))                                                              \
  X(blck_size, int64_t(TypeNumber))                                                             \
  X(row_size, size_t(TypeNumber, int64_t))                                                      \
  X(is_quantized, bool(TypeNumber))                                                             \
  X(nbytes, size_t(const Tensor*))                                                              \
  X(nelements, int64_t(const Tensor*))                                                          \
  X(nrows, int64_t(const Tensor*))                                                              \
  X(is_contiguous, bool(const Tensor*))                                                         \
  X(is_empty, bool(const Tensor*))                                                              \
  X(is_matrix, bool(const Tensor*))                                                             \
  X(is_vector, bool(const Tensor*))                                                             \
  X(are_same_shape, bool(const Tensor*, const Tensor*))                                         \
  X(get_name, const char*(const Tensor*))                                                       \
  X(get_data, void*(const Tensor*))                                                             \
  X(set_input, void(Tensor*))                                                                   \
  X(set_output, void(Tensor*))                                                                  \
  X(new_tensor_4d, Tensor*(Context*, TypeNumber, int64_t, int64_t, int64_t, int64_t))           \
  X(view_4d, Tensor*(Context*, Tensor*, int64_t, int64_t, int64_t, int64_t, size_t, size_t,     \
                     size_t, size_t))                                                           \
  X(scale, Tensor*(Context*, Tensor*, float))                                                   \
  X(add, Tensor*(Context*, Tensor*, Tensor*))                                                   \
  X(custom_4d, Tensor*(Context*, TypeNumber, int64_t, int64_t, int64_t, int64_t, Tensor**, int, \
                       CustomFunction, int, void*))                                             \
  X(graph_overhead_custom, size_t(size_t, bool))                                                \
  X(new_graph_custom, Graph*(Context*, size_t, bool))                                           \
  X(build_forward_expand, void(Graph*, Tensor*))                                                \
  X(graph_add_node, void(Graph*, Tensor*))                                                      \
  X(graph_clear, void(Graph*))                                                                  \
  X(graph_nodes, Tensor**(Graph*))                                                              \
  X(graph_n_nodes, int(Graph*))                                                                 \
  X(graph_size, int(Graph*))                                                                    \
  X(backend_buffer_is_host, bool(Buffer*))                                                      \
  X(backend_buffer_get_usage, int(Buffer*))                                                     \
  X(backend_buffer_get_type, BufferType*(Buffer*))                                              \
  X(backend_buft_get_device, Device*(BufferType*))                                              \
  X(backend_register, void(Registration*))                                                      \
  X(backend_reg_name, const char*(Registration*))                                               \
  X(backend_reg_dev_count, size_t(Registration*))                                               \
  X(backend_reg_get_proc_address, void*(Registration*, const char*))                            \
  X(backend_dev_count, size_t())                                                                \
  X(backend_dev_get, Device*(size_t))                                                           \
  X(backend_dev_by_type, Device*(int))                                                          \
  X(backend_dev_description, const char*(Device*))                                              \
  X(backend_dev_backend_reg, Registration*(Device*))                                            \
  X(backend_dev_init, Backend*(Device*, const char*))                                           \
  X(backend_dev_supports_op, bool(Device*, const Tensor*))                                      \
  X(backend_graph_compute_async, int(Backend*, Graph*))                                         \
  X(backend_free, void(Backend*))

// Without one of these, it leaves to ggml whatever it then cannot test.
#define FUSENORM_GGML_WANTED(X)                                                                 \
  X(version, const char*())                                                                     \
  X(graph_next_uid, uint64_t())                                                                 \
  X(set_abort_callback, AbortFunction(AbortFunction))                                           \
  X(quantize_chunk,                                                                             \
    size_t(TypeNumber, const float*, void*, int64_t, int64_t, int64_t, const float*))           \
  X(silu, Tensor*(Context*, Tensor*))                                                           \
  X(relu, Tensor*(Context*, Tensor*))                                                           \
  X(gelu, Tensor*(Context*, Tensor*))                                                           \
  X(gelu_erf, Tensor*(Context*, Tensor*))                                                       \
  X(gelu_quick, Tensor*(Context*, Tensor*))                                                     \
  X(swiglu, Tensor*(Context*, Tensor*))                                                         \
  X(transpose, Tensor*(Context*, Tensor*))                                                      \
  X(cont, Tensor*(Context*, Tensor*))                                                           \
  X(mul, Tensor*(Context*, Tensor*, Tensor*))                                                   \
  X(mul_mat, Tensor*(Context*, Tensor*, Tensor*))                                               \
  X(cpy, Tensor*(Context*, Tensor*, Tensor*))                                                   \
  X(get_rows, Tensor*(Context*, Tensor*, Tensor*))                                              \
  X(ssm_conv, Tensor*(Context*, Tensor*, Tensor*))                                              \
  X(swiglu_split, Tensor*(Context*, Tensor*, Tensor*))                                          \
  X(reglu_split, Tensor*(Context*, Tensor*, Tensor*))                                           \
  X(geglu_split, Tensor*(Context*, Tensor*, Tensor*))                                           \
  X(geglu_erf_split, Tensor*(Context*, Tensor*, Tensor*))                                       \
  X(geglu_quick_split, Tensor*(Context*, Tensor*, Tensor*))                                     \
  X(norm, Tensor*(Context*, Tensor*, float))                                                    \
  X(rms_norm, Tensor*(Context*, Tensor*, float))                                                \
  X(concat, Tensor*(Context*, Tensor*, Tensor*, int))                                           \
  X(permute, Tensor*(Context*, Tensor*, int, int, int, int))                                    \
  X(reshape_4d, Tensor*(Context*, Tensor*, int64_t, int64_t, int64_t, int64_t))                 \
  X(mul_mat_id, Tensor*(Context*, Tensor*, Tensor*, Tensor*))                                   \
  X(add_id, Tensor*(Context*, Tensor*, Tensor*, Tensor*))                                       \
  X(swiglu_oai, Tensor*(Context*, Tensor*, Tensor*, float, float))                              \
  X(rope_ext, Tensor*(Context*, Tensor*, Tensor*, Tensor*, int, int, int, float, float, float,  \
                      float, float, float))                                                     \
  X(rope_multi, Tensor*(Context*, Tensor*, Tensor*, Tensor*, int, int*, int, int, float, float, \
                        float, float, float, float))                                            \
  X(soft_max_ext, Tensor*(Context*, Tensor*, Tensor*, float, float))                            \
  X(soft_max_add_sinks, void(Tensor*, Tensor*))                                                 \
  X(flash_attn_ext, Tensor*(Context*, Tensor*, Tensor*, Tensor*, Tensor*, float, float, float)) \
  X(flash_attn_ext_rows,                                                                        \
    Tensor*(Context*, Tensor*, Tensor*, Tensor*, Tensor*, Tensor*, float, float, float))        \
  X(flash_attn_ext_add_sinks, void(Tensor*, Tensor*))                                           \
  X(gated_delta_net,                                                                            \
    Tensor*(Context*, Tensor*, Tensor*, Tensor*, Tensor*, Tensor*, Tensor*, int64_t))

// What calling a function that the host lacks throws.
struct Absent : std::exception {};

template <class Signature>
struct Function {
  template <class... Arguments>
  auto operator()(Arguments... arguments) const {
    if (pointer == nullptr) throw Absent();
    return pointer(arguments...);
  }

  Signature* pointer = nullptr;
};

struct Ggml {
  // Returns why that library is not a ggml that we can use, or "".
  std::string Find(const Library& library);

#define FUSENORM_DECLARE(name, signature) Function<signature> name;
  FUSENORM_GGML_NEEDED(FUSENORM_DECLARE)
  FUSENORM_GGML_WANTED(FUSENORM_DECLARE)
#undef FUSENORM_DECLARE

  TypeNumber f32{}, f16{}, bf16{}, i32{}, q8_0{}, q4_k{};
};
// Set once, before anything is wrapped.
inline Ggml ggml;

enum class Op : uint8_t {
  kOther = 1,
  kNone,
  kAdd,
  kAddId,
  kConcat,
  kCont,
  kCpy,
  kFlashAttnExt,
  kGatedDeltaNet,
  kGetRows,
  kGlu,
  kMul,
  kMulMat,
  kMulMatId,
  kNorm,
  kPermute,
  kReshape,
  kRmsNorm,
  kRope,
  kScale,
  kSetRows,
  kSoftMax,
  kSsmConv,
  kTranspose,
  kUnary,
  kView
};

Op OpOf(OpNumber number);
inline bool operator==(OpNumber number, Op op) { return OpOf(number) == op; }

// Or a leaf: it computes nothing.
inline bool IsView(OpNumber number) {
  const Op op = OpOf(number);
  return op == Op::kNone || op == Op::kView || op == Op::kReshape || op == Op::kPermute ||
         op == Op::kTranspose;
}

template <class T>
T Setting(const Tensor* node, size_t index) {
  return std::bit_cast<T>(node->op_params[index]);
}

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_ABI_H_
