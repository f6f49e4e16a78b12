// Bad arguments to the product and to attention are refused by field, before anything is written.

#include <gmock/gmock.h>

#include <cfloat>
#include <cmath>

#include "fusenorm/attention.hpp"
#include "tests/support/product_problem.h"

namespace fusenorm::test {
namespace {

using Floats = std::vector<float>;

void ExpectRefused(fusenorm_status status, const char* words) {
  EXPECT_EQ(status, FUSENORM_INVALID_ARGUMENT) << words;
  EXPECT_THAT(fusenorm_last_error(), testing::HasSubstr(words));
}

const void* Plus(const void* data, size_t bytes) { return static_cast<const char*>(data) + bytes; }
void* Plus(void* data, size_t bytes) { return static_cast<char*>(data) + bytes; }

TEST(BadProduct, IsRefusedByField) {
  struct Call : fusenorm_product_args {
    fusenorm_matrix matrix, other;
    int32_t chosen[2] = {};

    void Route(size_t count) { ids = chosen, used = 1, experts = count; }
  };
  const std::pair<const char*, void (*)(Call&)> cases[] = {
      {"args.size", [](Call& c) { c.size += 8; }},
      {"weights is null", [](Call& c) { c.weights = nullptr; }},
      {"weights.size", [](Call& c) { c.matrix.size = 0; }},
      {"weights.type is 5", [](Call& c) { c.matrix.type = FUSENORM_Q8_K; }},
      {"weights.type is -1", [](Call& c) { c.matrix.type = fusenorm_type{-1}; }},
      {"weights.outputs is 0", [](Call& c) { c.matrix.outputs = 0; }},
      {"weights.outputs", [](Call& c) { c.matrix.outputs = SIZE_MAX; }},
      {"weights.inputs is 33", [](Call& c) { c.matrix.inputs = 33; }},
      {"weights.data is null", [](Call& c) { c.matrix.data = nullptr; }},
      {"weights is misaligned", [](Call& c) { c.matrix.data = Plus(c.matrix.data, 1); }},
      {"weights.bytes is 169", [](Call& c) { c.matrix.bytes = 169; }},
      {"weights.stride is 32", [](Call& c) { c.matrix.stride = 32; }},
      {"weights.stride is 35", [](Call& c) { c.matrix.stride = 35; }},
      {"the size of weights overflows", [](Call& c) { c.matrix.stride = SIZE_MAX - 1; }},
      {"x.type is q8_k", [](Call& c) { c.x.type = FUSENORM_Q8_K; }},
      {"x.data is null", [](Call& c) { c.x.data = nullptr; }},
      {"x.type", [](Call& c) { c.x.type = FUSENORM_I8; }},
      {"x.stride", [](Call& c) { c.x.stride = 64; }},
      {"x is misaligned", [](Call& c) { c.x.data = Plus(c.x.data, 2); }},
      {"the size of x overflows", [](Call& c) { c.rows = SIZE_MAX; }},
      {"y.data is null", [](Call& c) { c.y.data = nullptr; }},
      {"y.type", [](Call& c) { c.y.type = FUSENORM_Q8_K; }},
      {"weights.outputs is 5: y.type q8_0", [](Call& c) { c.y.type = FUSENORM_Q8_0; }},
      {"y overlaps x", [](Call& c) { c.x.data = c.y.data; }},
      {"y overlaps bias", [](Call& c) { c.bias.data = c.y.data; }},
      {"y overlaps weights", [](Call& c) { c.y.data = c.matrix.data; }},
      {"bias.type",
       [](Call& c) {
         c.bias = {c.x.data, FUSENORM_Q8_0, 0};
       }},
      {"activation is 3", [](Call& c) { c.activation = fusenorm_function{3}; }},
      {"activation is 23", [](Call& c) { c.activation = fusenorm_function{23}; }},
      {"limit is 0", [](Call& c) { c.activation = FUSENORM_APPLY_CLAMPED_SWIGLU; }},
      {"limit is 7", [](Call& c) { c.limit = 7; }},
      {"gate is null", [](Call& c) { c.activation = FUSENORM_APPLY_CLAMPED_SWIGLU, c.limit = 7; }},
      {"ids is null", [](Call& c) { c.used = 1; }},
      {"experts is 0", [](Call& c) { c.Route(0); }},
      {"experts is 4097", [](Call& c) { c.Route(4097); }},
      {"used is 0", [](Call& c) { c.Route(1), c.used = 0; }},
      {"ids[1, 0] is 1: it must be from 0 to 0", [](Call& c) { c.Route(1), c.chosen[1] = 1; }},
      {"ids[0, 0] is -1", [](Call& c) { c.Route(1), c.chosen[0] = -1; }},
      {"ids[0, 0] is -2", [](Call& c) { c.Route(1), c.chosen[0] = -2, c.allows_no_expert = 1; }},
      {"ids.stride is 2", [](Call& c) { c.Route(1), c.ids_stride = 2; }},
      {"expert_stride is 168", [](Call& c) { c.Route(1), c.expert_stride = 168; }},
      {"2 experts need 340", [](Call& c) { c.Route(2); }},
      {"soft_cap is 0", [](Call& c) { c.activation = FUSENORM_APPLY_SOFT_CAP; }},
      {"soft_cap is 2", [](Call& c) { c.soft_cap = 2; }},
      {"gate_bias is given", [](Call& c) { c.gate_bias.data = c.x.data; }},
      {"gate is [4, 32]", [](Call& c) { c.gate = &c.other, c.other.outputs = 4; }},
      {"gate.data is null", [](Call& c) { c.gate = &c.other, c.other.data = nullptr; }},
  };
  const Floats x(5 * 32, 1);
  const PackedMatrix weights(FUSENORM_Q8_0, 5, 32, Input(x.data()));
  for (const auto& [words, spoil] : cases) {
    Floats y(64, 7);
    Call call{fusenorm_product_args_init(nullptr, 2), *weights.get(), *weights.get()};
    call.weights = &call.matrix;
    call.x = Input(x.data());
    call.y = Output(y.data());
    spoil(call);
    ExpectRefused(fusenorm_run_product(&call, nullptr), words);
    ExpectRefused(fusenorm_run_product_shard(&call, 0, 2), words);
    EXPECT_THAT(y, testing::Each(7.0f)) << words;
  }
  const fusenorm_product_args empty = fusenorm_product_args_init(weights, 0);
  EXPECT_EQ(fusenorm_run_product(&empty, nullptr), FUSENORM_OK);
  EXPECT_EQ(WorkspaceBytes(empty, 4), 0u);
  ExpectRefused(fusenorm_run_product_shard(&empty, 2, 2), "index is 2");
  ExpectRefused(fusenorm_run_product(nullptr, nullptr), "args is null");
  ExpectRefused(fusenorm_matrix_bytes(weights, nullptr), "bytes is null");
}

TEST(BadProduct, AWorkspaceIsRefusedIfItIsSmallOrInUse) {
  constexpr size_t kRows = 200, kInputs = 512;
  Floats x(kRows * kInputs, 1), y(kRows * 8, 7);
  const fusenorm_matrix weights = fusenorm_matrix_of(Input(x.data()), 8, kInputs);
  fusenorm_product_args args = fusenorm_product_args_init(&weights, kRows);
  args.x = Input(x.data());
  args.y = Output(y.data());
  Bytes memory(WorkspaceBytes(args, 1));
  ASSERT_FALSE(memory.empty());
  args.workspace = memory.data();
  args.workspace_bytes = memory.size() - 1;
  ExpectRefused(fusenorm_run_product(&args, nullptr), "workspace_bytes is");
  ExpectRefused(fusenorm_run_product_shard(&args, 0, 2), "workspace_bytes is");
  args.workspace = x.data();
  args.workspace_bytes = memory.size();
  ExpectRefused(fusenorm_run_product(&args, nullptr), "workspace overlaps");
  EXPECT_THAT(y, testing::Each(7.0f));
  size_t bytes = 0;
  ExpectRefused(fusenorm_product_workspace_bytes(&args, 0, &bytes), "threads is 0");
  ExpectRefused(fusenorm_product_workspace_bytes(&args, SIZE_MAX, &bytes), "overflows");
}

TEST(BadPacking, IsRefusedBeforeAnyRowIsWritten) {
  struct Case {
    fusenorm_type type;
    float value;
    const char* words;
  };
  for (const Case& c : {Case{FUSENORM_Q8_0, NAN, "weights[39, 63] is nan, which q8_0"},
                        Case{FUSENORM_Q8_0, -INFINITY, "weights[39, 63] is -inf"},
                        Case{FUSENORM_Q8_0, 9e6f, "is 9e+06, which q8_0"},
                        Case{FUSENORM_F16, 65520, "is 65520, which f16"},
                        Case{FUSENORM_BF16, FLT_MAX, "which bf16"}}) {
    Floats weights(40 * 64, 1);
    weights.back() = c.value;
    const GuardedMatrix guarded(c.type, 40, 64);
    const fusenorm_matrix* matrix = guarded.get();
    ExpectRefused(fusenorm_pack(matrix, 0, 40, Input(weights.data()), nullptr), c.words);
    ExpectRefused(fusenorm_pack(matrix, 39, 2, Input(weights.data()), nullptr), "first_row is 39");
    ExpectRefused(fusenorm_pack(matrix, 2, SIZE_MAX, Input(weights.data()), nullptr),
                  "first_row is 2");
    ExpectRefused(fusenorm_pack(matrix, 0, 1, {}, nullptr), "weights.data is null");
    ExpectRefused(fusenorm_pack(matrix, 0, 1, Input(weights.data(), FUSENORM_I8), nullptr),
                  "weights.type");
    ExpectRefused(fusenorm_pack(matrix, 0, 1, Input(matrix->data, FUSENORM_F32), nullptr),
                  "overlaps");
    ExpectRefused(fusenorm_unpack(matrix, 40, 1, Output(weights.data()), nullptr),
                  "first_row is 40");
    const auto* bytes = static_cast<const uint8_t*>(matrix->data);
    EXPECT_EQ(Bytes(bytes, bytes + matrix->bytes), Bytes(matrix->bytes, GuardedRows::kUnwritten));
  }
}

TEST(Formats, AreOnlyForWeightsThatAreGivenSo) {
  Floats x(256, 1), y(256, 7);
  const GuardedMatrix matrix(FUSENORM_Q4_K, 1, 256);
  ExpectRefused(fusenorm_pack(matrix.get(), 0, 1, Input(x.data()), nullptr),
                "only its own quant blocks");
  ExpectRefused(fusenorm_convert(1, 256, Input(x.data()), Output(y.data(), FUSENORM_Q4_0), nullptr),
                "y.type is 6");
  ExpectRefused(fusenorm_convert(1, 33, Input(x.data(), FUSENORM_Q8_0), Output(y.data()), nullptr),
                "cols is 33");
  fusenorm_args norm = fusenorm_args_init(FUSENORM_RMS_NORM, 1, 256, 0);
  norm.x = Input(x.data());
  norm.y = Output(y.data(), FUSENORM_Q6_K);
  ExpectRefused(fusenorm_run(&norm, nullptr), "y.type is 10");
  EXPECT_THAT(y, testing::Each(7.0f));
}

TEST(BadAttention, IsRefusedByField) {
  using Args = fusenorm_attention_args;
  static constexpr int32_t kIndices[] = {0, 4, -1};
  const std::pair<const char*, void (*)(Args&)> cases[] = {
      {"args.size", [](Args& a) { a.size = 0; }},
      {"queries is", [](Args& a) { a.queries = SIZE_MAX; }},
      {"keys is", [](Args& a) { a.keys = SIZE_MAX; }},
      {"heads is 0", [](Args& a) { a.heads = 0; }},
      {"kv_heads is 3", [](Args& a) { a.kv_heads = 3; }},
      {"head_dim is 0", [](Args& a) { a.head_dim = 0; }},
      {"heads * head_dim", [](Args& a) { a.heads = a.head_dim = 1 << 20; }},
      {"scale is", [](Args& a) { a.scale = NAN; }},
      {"soft_cap is -1", [](Args& a) { a.soft_cap = -1; }},
      {"window is 2", [](Args& a) { a.window = 2; }},
      {"must not exceed keys, 1", [](Args& a) { a.causal = 1, a.keys = 1; }},
      {"q.data is null", [](Args& a) { a.q.data = nullptr; }},
      {"k.data is null", [](Args& a) { a.k.data = nullptr; }},
      {"q.type", [](Args& a) { a.q.type = FUSENORM_Q8_0; }},
      {"k.type is", [](Args& a) { a.k.type = FUSENORM_Q4_K; }},
      {"head_dim is 4: v.type q8_0", [](Args& a) { a.v.type = FUSENORM_Q8_0; }},
      {"value_dim is", [](Args& a) { a.value_dim = SIZE_MAX; }},
      {"sinks.type",
       [](Args& a) {
         a.sinks = {a.q.data, FUSENORM_I8, 0};
       }},
      {"mask is absent", [](Args& a) { a.slopes.data = a.q.data; }},
      {"workspace overlaps y", [](Args& a) { a.workspace = a.y.data, a.workspace_bytes = 8; }},
      {"k.stride is 4", [](Args& a) { a.k.stride = 4; }},
      {"v.head_stride is 18", [](Args& a) { a.v.head_stride = 18; }},
      {"one must span", [](Args& a) { a.k.head_stride = 24; }},
      {"overflows", [](Args& a) { a.k.stride = SIZE_MAX - 3; }},
      {"q is misaligned", [](Args& a) { a.q.data = Plus(a.q.data, 1); }},
      {"mask.type",
       [](Args& a) {
         a.mask = {a.q.data, FUSENORM_I8, 0};
       }},
      {"mask.stride",
       [](Args& a) {
         a.mask = {a.q.data, FUSENORM_F32, 8};
       }},
      {"y.data is null", [](Args& a) { a.y.data = nullptr; }},
      {"head_dim is 4: y.type q8_0", [](Args& a) { a.y.type = FUSENORM_Q8_0; }},
      {"y overlaps v", [](Args& a) { a.v.data = a.y.data; }},
      {"stored_tokens is 2: it needs", [](Args& a) { a.stored_tokens = 2; }},
      {"stored_tokens is 0", [](Args& a) { a.key_indices = kIndices; }},
      {"key_indices[1] is 4", [](Args& a) { a.key_indices = kIndices, a.stored_tokens = 4; }},
      {"scratch is null", [](Args& a) { a.scratch_bytes = 8; }},
      {"scratch overlaps y", [](Args& a) { a.scratch = a.y.data, a.scratch_bytes = 8; }},
  };
  const Floats x(64, 1);
  for (const auto& [words, spoil] : cases) {
    Floats y(64, 7);
    Args args = fusenorm_attention_args_init(2, 3, 2, 4);
    args.q.data = args.k.data = args.v.data = x.data();
    args.y = Output(y.data());
    spoil(args);
    ExpectRefused(fusenorm_run_attention(&args, nullptr), words);
    ExpectRefused(fusenorm_run_attention_shard(&args, 0, 2), words);
    ExpectRefused(fusenorm_finish_attention_shard(&args, 0, 2), words);
    EXPECT_THAT(y, testing::Each(7.0f)) << words;
  }
  const Args empty = fusenorm_attention_args_init(0, 3, 2, 4);
  EXPECT_EQ(fusenorm_run_attention(&empty, nullptr), FUSENORM_OK);
  ExpectRefused(fusenorm_run_attention_shard(&empty, 0, 0), "index is 0");
}

}  // namespace
}  // namespace fusenorm::test
