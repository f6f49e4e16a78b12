// Takes a few hundred tokens at a time through all of a call's programs, in float32 between the
// instructions.

#include <algorithm>
#include <cstring>

#include "fusenorm/rope.hpp"
#include "runtime/hosts/python/native/program_attention.h"
#include "runtime/hosts/python/native/quantized_copy.h"

namespace fusenorm::python {
namespace {

constexpr size_t kGroupTokens = 512;

fusenorm_output RowsOf(const ArrayView& view) {
  const size_t stride = view.RowStride(2).value_or(0);
  return Output(view.data(), TypeOf(view),
                stride != 0 ? stride : view.shape()[2] * view.element_bytes());
}

// So that Ctrl-C ends a long call.
void CheckSignals() {
  const nb::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

// Whether an instruction can write its result as Q8_0, and all that read it want that.
bool IsQuantized(const Call& call, size_t index) {
  const std::vector<Instruction>& instructions = call.program->instructions;
  const Instruction& instruction = instructions[index];
  if (instruction.kind == Instruction::kAdd || instruction.kind == Instruction::kRope ||
      instruction.head_dim % 32 != 0 || index + 1 == instructions.size())
    return false;
  for (size_t i = index + 1; i < instructions.size(); ++i) {
    const bool reads = instructions[i].x == instruction.result ||
                       instructions[i].second == instruction.result ||
                       instructions[i].third == instruction.result;
    if (reads && call.bound[i].weights.type != FUSENORM_Q8_0) return false;
  }
  return true;
}

class Runner {
 public:
  Runner(const ArrayView& x, const ArrayView& y, fusenorm_pool* pool)
      : x_(RowsOf(x)), y_(RowsOf(y)), pool_(pool), attention_(pool) {}

  bool Run(std::span<const Call> calls, const Group& group) {
    group_ = group, rows_ = group.tokens.size();
    const bool in_one_piece = group.RunFrom(0) == rows_;
    fusenorm_output value = FromRow(x_, group.tokens[0]);
    for (const Call& call : calls) {
      const Program& program = *call.program;
      const bool is_first = &call == &calls.front(), is_last = &call == &calls.back();
      values_.assign(program.widths.size(), {});
      angles_of_ = nullptr;
      if (rows_ >= kGroupTokens / 2 && !is_first) CheckSignals();
      if (is_first && in_one_piece &&
          (x_.type == FUSENORM_F32 || program.instructions.size() == 1)) {
        values_[0] = value;
      } else if (is_first) {
        ForEachRun([&, to = Place(program, 0)](size_t row, size_t token, size_t count) {
          Convert(count, program.widths[0], FromRow(x_, token), FromRow(to, row));
        });
      } else if (const fusenorm_output to = Place(program, 0); to.data != value.data) {
        Convert(rows_, program.widths[0], value, to);
      }
      for (size_t i = 0; i < program.instructions.size(); ++i) {
        const Instruction& instruction = program.instructions[i];
        const bool writes_y =
            is_last && in_one_piece && i + 1 == program.instructions.size() &&
            (y_.type == FUSENORM_F32 || instruction.kind <= Instruction::kRmsNorm);
        value = values_[instruction.result] =
            writes_y ? FromRow(y_, group.tokens[0])
                     : Place(program, instruction.result, IsQuantized(call, i));
        if (!Take(call, instruction, call.bound[i])) return false;
      }
    }
    if (value.data == FromRow(y_, group.tokens[0]).data) return true;
    const Program& last = *calls.back().program;
    ForEachRun([&](size_t row, size_t token, size_t count) {
      Convert(count, last.widths[last.instructions.back().result], FromRow(value, row),
              FromRow(y_, token));
    });
    return true;
  }

 private:
  template <class Visitor>
  void ForEachRun(const Visitor& visit) const {
    for (size_t row = 0, count = 0; row < rows_; row += count)
      visit(row, group_.tokens[row], count = group_.RunFrom(row));
  }

  void Convert(size_t rows, size_t cols, fusenorm_output from, fusenorm_output to) const {
    Check(fusenorm_convert(rows, cols, AsInput(from), to, pool_));
  }

  fusenorm_output Place(const Program& program, size_t value, bool quantized = false) {
    const size_t width = program.widths[value], slot = program.slots[value];
    const size_t bytes = quantized ? Q8Bytes(width) : width * sizeof(float);
    slots_.resize(std::max(slots_.size(), slot + 1));
    return values_[value] = Output(slots_[slot].Get(rows_ * bytes),
                                   quantized ? FUSENORM_Q8_0 : FUSENORM_F32, bytes);
  }

  bool Take(const Call& call, const Instruction& instruction, const Bound& bound) {
    const size_t width = call.program->widths[instruction.result];
    switch (instruction.kind) {
      case Instruction::kLinear:
        Multiply(instruction, bound);
        return true;
      case Instruction::kLayerNorm:
      case Instruction::kRmsNorm:
        Normalize(*call.program, instruction, bound);
        return true;
      case Instruction::kAdd:
        Add(instruction, width);
        return true;
      case Instruction::kRope:
        return Rotate(call, instruction, width);
      case Instruction::kAttention:
        return attention_.Run(call, instruction, group_,
                              {values_[instruction.x], values_[instruction.second],
                               values_[instruction.third], values_[instruction.result]});
    }
    return false;
  }

  void Multiply(const Instruction& instruction, const Bound& bound) {
    fusenorm_product_args args = fusenorm_product_args_init(&bound.weights, rows_);
    args.x = AsInput(values_[instruction.x]), args.y = values_[instruction.result];
    args.bias = bound.bias, args.gate_bias = bound.gate_bias;
    args.gate = bound.gate.data != nullptr ? &bound.gate : nullptr;
    args.activation = instruction.activation;
    args.narrow = 1;  // Which is only for bf16 weights, whose x torch would round too.
    args.workspace =
        workspace_.Get(args.workspace_bytes = WorkspaceBytes(args, fusenorm_pool_threads(pool_)));
    fusenorm::Run(args, pool_);
  }

  void Normalize(const Program& program, const Instruction& instruction, const Bound& bound) {
    fusenorm_args args = fusenorm_args_init(
        instruction.kind == Instruction::kLayerNorm ? FUSENORM_LAYER_NORM : FUSENORM_RMS_NORM,
        rows_, program.widths[instruction.x], instruction.eps);
    args.x = AsInput(values_[instruction.x]), args.y = values_[instruction.result];
    if (instruction.second != kNoValue) args.residual = AsInput(values_[instruction.second]);
    if (instruction.third != kNoValue) args.sum = Place(program, instruction.third);
    args.weight = bound.scale, args.bias = bound.bias, args.weight_offset = instruction.offset;
    args.groups = args.cols / instruction.head_dim, args.weight_cols = instruction.head_dim;
    fusenorm::Run(args, pool_);
  }

  void Add(const Instruction& instruction, size_t width) {
    for (size_t row = 0; row < rows_; ++row) {
      const auto at = [&](size_t value) {
        return static_cast<float*>(FromRow(values_[value], row).data);
      };
      std::transform(at(instruction.x), at(instruction.x) + width, at(instruction.second),
                     at(instruction.result), std::plus());
    }
  }

  // Returns false unless each angle is there twice, as transformers usually has it.
  bool GatherAngles(const Call& call, size_t pairs, float* to) const {
    for (const size_t token : group_.tokens) {
      for (const ArrayView* table : {&call.cos, &call.sin}) {
        const char* row = table->data() + token / group_.length * table->stride(0) +
                          token % group_.length * table->stride(1);
        const size_t bytes = pairs * table->element_bytes();
        if (std::memcmp(row, row + bytes, bytes) != 0) return false;
        Check(fusenorm_convert(1, pairs, Input(row, TypeOf(*table)), Output(to), nullptr));
        to += pairs;
      }
    }
    return true;
  }

  bool Rotate(const Call& call, const Instruction& instruction, size_t width) {
    fusenorm_rope_args args =
        fusenorm_rope_args_init(rows_, width / instruction.head_dim, instruction.head_dim, 0);
    args.pairs = call.cos.shape()[2] / 2;
    float* angles = angles_.Get<float>(rows_ * 2 * args.pairs);
    if (angles_of_ != &call && !GatherAngles(call, args.pairs, angles)) return false;
    angles_of_ = &call;
    args.cos = Input(angles, 2 * args.pairs * sizeof(float)),
    args.sin = Input(angles + args.pairs, args.cos.stride);
    args.no_norm = 1, args.interleaved = instruction.interleaved ? 1 : 0;
    args.x = AsInput(values_[instruction.x]), args.y = values_[instruction.result];
    fusenorm::Run(args, pool_);
    return true;
  }

  const fusenorm_output x_, y_;
  fusenorm_pool* pool_;
  ProgramAttention attention_;
  std::vector<Buffer> slots_;
  Buffer workspace_, angles_;

  Group group_{};
  size_t rows_ = 0;
  std::vector<fusenorm_output> values_;
  const Call* angles_of_ = nullptr;
};

}  // namespace

bool RunCalls(std::span<const Call> calls, const ArrayView& x, const ArrayView& y,
              const uint8_t* kept, fusenorm_pool* pool) {
  const size_t length = x.shape()[1], all = x.shape()[0] * length;
  const fusenorm_output results = RowsOf(y);
  std::vector<size_t> tokens;
  tokens.reserve(all);
  for (size_t token = 0; token < all; ++token) {
    kept == nullptr || kept[token] != 0
        ? tokens.push_back(token)
        : void(std::memset(FromRow(results, token).data, 0, results.stride));
  }
  const bool attends = std::ranges::any_of(calls, [](const Call& call) {
    return std::ranges::count(call.program->instructions, Instruction::kAttention,
                              &Instruction::kind) != 0;
  });
  // One product has no values of its own to keep in the cache.
  const bool is_one_instruction = kept == nullptr && calls[0].program->instructions.size() == 1;
  const size_t groups = is_one_instruction ? 1 : tokens.size() / kGroupTokens + 1,
               least = tokens.size() / groups + 1;
  Runner runner(x, y, pool);
  for (size_t first = 0, end = 0; first < tokens.size(); first = end) {
    end = std::min(tokens.size(), first + least);
    while (attends && end < tokens.size() && tokens[end] / length == tokens[end - 1] / length)
      ++end;
    if (!runner.Run(calls, {std::span(tokens).subspan(first, end - first), length})) return false;
  }
  return true;
}

}  // namespace fusenorm::python
