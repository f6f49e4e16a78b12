#include "runtime/hosts/llama/abi.h"

#include <algorithm>
#include <atomic>
#include <string_view>
#include <utility>

namespace fusenorm::llama {
namespace {

// In the order of Op, from kNone on.
constexpr std::string_view kOpNames[] = {"NONE",
                                         "ADD",
                                         "ADD_ID",
                                         "CONCAT",
                                         "CONT",
                                         "CPY",
                                         "FLASH_ATTN_EXT",
                                         "GATED_DELTA_NET",
                                         "GET_ROWS",
                                         "GLU",
                                         "MUL",
                                         "MUL_MAT",
                                         "MUL_MAT_ID",
                                         "NORM",
                                         "PERMUTE",
                                         "RESHAPE",
                                         "RMS_NORM",
                                         "ROPE",
                                         "SCALE",
                                         "SET_ROWS",
                                         "SOFT_MAX",
                                         "SSM_CONV",
                                         "TRANSPOSE",
                                         "UNARY",
                                         "VIEW"};

Op LookUp(OpNumber number) {
  const auto* found = std::ranges::find(kOpNames, ggml.op_name(number));
  return found == std::end(kOpNames)
             ? Op::kOther
             : static_cast<Op>(static_cast<int>(Op::kNone) + (found - kOpNames));
}

}  // namespace

// ggml does not say how many ops it has, so a number is looked up only once a tensor has it.
Op OpOf(OpNumber number) {
  static std::atomic<Op> known[256];
  const auto index = static_cast<uint32_t>(number);
  if (index >= std::size(known)) return LookUp(number);
  if (known[index].load(std::memory_order_relaxed) == Op{})
    known[index].store(LookUp(number), std::memory_order_relaxed);
  return known[index].load(std::memory_order_relaxed);
}

std::string Ggml::Find(const Library& library) {
  std::string missing;
  bool needed = true;
  const auto find = [&](auto& function, const char* name) {
    function.pointer = reinterpret_cast<decltype(function.pointer)>(library.Find(name));
    if (needed && function.pointer == nullptr && missing.empty()) missing = name;
  };
#define FUSENORM_FIND(name, signature) find(name, "ggml_" #name);
  FUSENORM_GGML_NEEDED(FUSENORM_FIND)
  needed = false;
  FUSENORM_GGML_WANTED(FUSENORM_FIND)
#undef FUSENORM_FIND
  if (init.pointer == nullptr) return "this program has ggml linked in, not shared";
  if (!missing.empty()) return "this ggml has no " + missing;

  // Every ggml has this many types, and aborts if it is asked for one past its last.
  constexpr int kLeastTypes = 36;
  for (const auto& [type, name] : {std::pair{&f32, "f32"},
                                   {&f16, "f16"},
                                   {&bf16, "bf16"},
                                   {&i32, "i32"},
                                   {&q8_0, "q8_0"},
                                   {&q4_k, "q4_K"}}) {
    for (int index = 0;; ++index) {
      if (index == kLeastTypes) return std::string("this ggml has no type ") + name;
      const char* found = type_name(*type = TypeNumber{index});
      if (found != nullptr && std::string_view(found) == name) break;
    }
  }
  return "";
}

}  // namespace fusenorm::llama
