// The plug-in's declarations of ggml's ABI, against ggml's own headers.

#include "runtime/hosts/llama/abi.h"

#include <ggml-backend-impl.h>
#include <ggml-impl.h>
#include <gtest/gtest.h>

#include <type_traits>
#include <vector>

namespace fusenorm::test {
namespace {

// How a value is passed.
template <class T>
size_t ClassOf() {
  if constexpr (std::is_void_v<T>) {
    return 0;
  } else {
    // NOLINTNEXTLINE(bugprone-sizeof-expression)
    return 4 * sizeof(T) + (std::is_pointer_v<T> ? 1 : 0) + (std::is_floating_point_v<T> ? 2 : 0);
  }
}

template <class Result, class... Parameters>
std::vector<size_t> ClassesOf(Result (* /*function*/)(Parameters...)) {
  return {ClassOf<Result>(), ClassOf<Parameters>()...};
}
template <class Level>
std::vector<size_t> ClassesOf(void (* /*log*/)(Level, const char*, ...)) {
  return {ClassOf<Level>()};
}

TEST(Abi, FunctionsTakeAndGiveWhatGgmlsDo) {
#define FUSENORM_COMPARE(name, signature) \
  EXPECT_EQ(ClassesOf(llama::ggml.name.pointer), ClassesOf(decltype(&ggml_##name){})) << #name;
  FUSENORM_GGML_NEEDED(FUSENORM_COMPARE)
  FUSENORM_GGML_WANTED(FUSENORM_COMPARE)
  EXPECT_EQ(ClassesOf(llama::CustomFunction{}), ClassesOf(ggml_custom_op_t{}));
  EXPECT_EQ(ClassesOf(llama::AbortFunction{}), ClassesOf(ggml_abort_callback_t{}));
}

#define FUSENORM_FIELD(ours, theirs, field)                         \
  EXPECT_EQ(offsetof(llama::ours, field), offsetof(theirs, field)); \
  EXPECT_EQ(sizeof(decltype(llama::ours::field)), sizeof(decltype(theirs::field)));

TEST(Abi, StructsAreGgmls) {
  EXPECT_EQ(sizeof(llama::Tensor) + llama::kObjectBytes, ggml_tensor_overhead());
  EXPECT_EQ(sizeof(llama::Graph), sizeof(ggml_cgraph));
  // NOLINTBEGIN(bugprone-sizeof-expression)
  FUSENORM_FIELD(Tensor, ggml_tensor, type);
  FUSENORM_FIELD(Tensor, ggml_tensor, buffer);
  FUSENORM_FIELD(Tensor, ggml_tensor, ne);
  FUSENORM_FIELD(Tensor, ggml_tensor, nb);
  FUSENORM_FIELD(Tensor, ggml_tensor, op);
  FUSENORM_FIELD(Tensor, ggml_tensor, op_params);
  FUSENORM_FIELD(Tensor, ggml_tensor, flags);
  FUSENORM_FIELD(Tensor, ggml_tensor, src);
  FUSENORM_FIELD(Tensor, ggml_tensor, view_src);
  FUSENORM_FIELD(Tensor, ggml_tensor, view_offs);
  FUSENORM_FIELD(Tensor, ggml_tensor, data);
  FUSENORM_FIELD(Tensor, ggml_tensor, name);
  FUSENORM_FIELD(Tensor, ggml_tensor, extra);
  FUSENORM_FIELD(Graph, ggml_cgraph, nodes);
  FUSENORM_FIELD(Graph, ggml_cgraph, use_counts);
  FUSENORM_FIELD(Graph, ggml_cgraph, visited_hash_set);
  FUSENORM_FIELD(Graph, ggml_cgraph, uid);
  FUSENORM_FIELD(InitParams, ggml_init_params, mem_size);
  FUSENORM_FIELD(InitParams, ggml_init_params, mem_buffer);
  FUSENORM_FIELD(InitParams, ggml_init_params, no_alloc);
  FUSENORM_FIELD(Feature, ggml_backend_feature, name);
  FUSENORM_FIELD(Feature, ggml_backend_feature, value);
  // NOLINTEND(bugprone-sizeof-expression)
  EXPECT_EQ(offsetof(ggml_backend_reg, api_version), 0u);
}

TEST(Abi, ConstantsAreGgmls) {
  const std::pair<int, int> pairs[] = {{llama::kNewestApi, GGML_BACKEND_API_VERSION},
                                       {llama::kInputFlag, GGML_TENSOR_FLAG_INPUT},
                                       {llama::kOutputFlag, GGML_TENSOR_FLAG_OUTPUT},
                                       {llama::kComputeFlag, GGML_TENSOR_FLAG_COMPUTE},
                                       {llama::kSuccess, GGML_STATUS_SUCCESS},
                                       {llama::kFailed, GGML_STATUS_FAILED},
                                       {llama::kCpuDeviceType, GGML_BACKEND_DEVICE_TYPE_CPU},
                                       {llama::kComputeUsage, GGML_BACKEND_BUFFER_USAGE_COMPUTE},
                                       {llama::kAllThreads, GGML_N_TASKS_MAX},
                                       {llama::kLogAlways, GGML_LOG_LEVEL_NONE},
                                       {llama::kLogError, GGML_LOG_LEVEL_ERROR},
                                       {llama::kNormalRope, GGML_ROPE_TYPE_NORMAL},
                                       {llama::kNeoxRope, GGML_ROPE_TYPE_NEOX},
                                       {llama::kMropeRope, GGML_ROPE_TYPE_MROPE},
                                       {llama::kVisionRope, GGML_ROPE_TYPE_VISION},
                                       {llama::kImropeRope, GGML_ROPE_TYPE_IMROPE},
                                       {llama::kRopeSections, GGML_MROPE_SECTIONS},
                                       {llama::kBf16Precision, GGML_PREC_BF16},
                                       {llama::kQ8Precision, GGML_PREC_Q8}};
  for (size_t i = 0; i < std::size(pairs); ++i) EXPECT_EQ(pairs[i].first, pairs[i].second) << i;
}

}  // namespace
}  // namespace fusenorm::test
