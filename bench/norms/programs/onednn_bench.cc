// oneDNN's primitives, created ahead and executed through the C API with ready argument lists.

#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <string>
#include <utility>
#include <vector>

#include "bench/norms/harness/bench_program.h"

// From the OpenMP runtime that comes with oneDNN, which may not be the compiler's.
extern "C" void omp_set_num_threads(int threads);

namespace fusenorm::bench {
namespace {

using Flags = dnnl::normalization_flags;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;
using dnnl::memory;
using dnnl::prop_kind;

const dnnl::engine& Engine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

dnnl::primitive_attr OwnScratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

// Primitives to run in order.
class Passes {
 public:
  using Operands = std::vector<std::pair<int, memory>>;

  void Append(const dnnl::primitive_desc_base& description, Operands operands) {
    operands.emplace_back(DNNL_ARG_SCRATCHPAD, memory(description.scratchpad_desc(), Engine()));
    Pass& pass =
        passes_.emplace_back(Pass{dnnl::primitive(description.get()), std::move(operands), {}});
    for (const auto& [role, operand] : pass.operands) pass.args.push_back({role, operand.get()});
  }

  void Run() {
    for (const Pass& pass : passes_) {
      dnnl::error::wrap_c_api(
          dnnl_primitive_execute(pass.primitive.get(), stream_.get(),
                                 static_cast<int>(pass.args.size()), pass.args.data()),
          "could not execute a primitive");
    }
  }

 private:
  struct Pass {
    dnnl::primitive primitive;
    Operands operands;
    std::vector<dnnl_exec_arg_t> args;
  };

  dnnl::stream stream_{Engine()};  // On the CPU, a primitive is done when its call returns.
  std::vector<Pass> passes_;
};

template <class Build>
Way WayOf(std::string name, Build build) {
  return {std::move(name), [build]() -> Call {
            auto passes = std::make_shared<Passes>();
            try {
              build(*passes);
            } catch (const dnnl::error& error) {
              if (error.status != dnnl_unimplemented) throw;
              throw Unsupported("no primitive for this type on this CPU");
            }
            return {[passes] { passes->Run(); }};
          }};
}

memory Vector(float* values, size_t count) {
  return {{{static_cast<memory::dim>(count)}, Type::f32, Tag::a}, Engine(), values};
}

memory::desc Matrix(const Case& spec) {
  const fusenorm_type type = spec.type;
  const Type element = type == FUSENORM_F32   ? Type::f32
                       : type == FUSENORM_F16 ? Type::f16
                                              : Type::bf16;
  return {
      {static_cast<memory::dim>(spec.rows), static_cast<memory::dim>(spec.cols)}, element, Tag::ab};
}

void AppendRowNorm(Passes& passes, const Workload& work, const memory& x, const memory& y) {
  const Flags flags = Flags::use_scale | (work.bias ? Flags::use_shift : Flags::rms_norm);
  Passes::Operands operands = {{DNNL_ARG_SRC, x},
                               {DNNL_ARG_DST, y},
                               {DNNL_ARG_SCALE, Vector(work.weight_f32, work.spec.cols)}};
  if (work.bias) operands.emplace_back(DNNL_ARG_SHIFT, Vector(work.bias_f32, work.spec.cols));
  passes.Append(dnnl::layer_normalization_forward::primitive_desc(
                    Engine(), prop_kind::forward_inference, x.get_desc(), y.get_desc(), kEps, flags,
                    OwnScratch()),
                operands);
}

void AppendBinaryAdd(Passes& passes, const memory& a, const memory& b, const memory& sum) {
  passes.Append(dnnl::binary::primitive_desc(Engine(), dnnl::algorithm::binary_add, a.get_desc(),
                                             b.get_desc(), sum.get_desc(), OwnScratch()),
                {{DNNL_ARG_SRC_0, a}, {DNNL_ARG_SRC_1, b}, {DNNL_ARG_DST, sum}});
}

// oneDNN's norm takes no residual, so the add is a primitive of its own. On a CPU where it has no
// 16-bit norm, its reorders to float32 are reference code, far too slow to be a way round.
Way RowWay(const Workload& work) {
  return WayOf(
      work.sum ? "binary and layer_normalization" : "layer_normalization", [&work](Passes& passes) {
        const auto tensor = [&](void* data) { return memory(Matrix(work.spec), Engine(), data); };
        if (work.sum)
          AppendBinaryAdd(passes, tensor(work.x), tensor(work.residual), tensor(work.sum));
        AppendRowNorm(passes, work, tensor(work.sum ? work.sum : work.x), tensor(work.y));
      });
}

// With `groups` of 0, BatchNorm.
void AppendImageNorm(Passes& passes, const Workload& work, size_t groups) {
  const Image& image = work.spec.image;
  const auto side = static_cast<memory::dim>(image.side);
  const memory::desc layout(
      {static_cast<memory::dim>(image.batch), static_cast<memory::dim>(image.channels), side, side},
      Type::f32, image.channels_last ? Tag::nhwc : Tag::nchw);
  Flags flags = Flags::use_scale | Flags::use_shift;
  Passes::Operands operands = {{DNNL_ARG_SRC, memory(layout, Engine(), work.x)},
                               {DNNL_ARG_DST, memory(layout, Engine(), work.y)},
                               {DNNL_ARG_SCALE, Vector(work.weight_f32, image.channels)},
                               {DNNL_ARG_SHIFT, Vector(work.bias_f32, image.channels)}};
  if (work.running_mean) {
    flags |= Flags::use_global_stats;
    operands.emplace_back(DNNL_ARG_MEAN, Vector(work.running_mean, image.channels));
    operands.emplace_back(DNNL_ARG_VARIANCE, Vector(work.running_variance, image.channels));
  }
  const prop_kind inference = prop_kind::forward_inference;
  if (groups == 0) {
    passes.Append(dnnl::batch_normalization_forward::primitive_desc(
                      Engine(), inference, layout, layout, kEps, flags, OwnScratch()),
                  operands);
  } else {
    passes.Append(dnnl::group_normalization_forward::primitive_desc(
                      Engine(), inference, layout, layout, static_cast<memory::dim>(groups), kEps,
                      flags, OwnScratch()),
                  operands);
  }
}

std::vector<Way> ImageWays(const Workload& work) {
  std::vector<Way> ways;
  if (IsBatchNorm(work.spec)) {
    ways.push_back(WayOf("batch_normalization",
                         [&work](Passes& passes) { AppendImageNorm(passes, work, 0); }));
  }
  if (IsGroupNorm(work.spec)) {
    ways.push_back(WayOf("group_normalization", [&work](Passes& passes) {
      AppendImageNorm(passes, work, work.spec.image.groups);
    }));
  }
  return ways;
}

std::vector<Way> Ways(Workload& work, int /*threads*/) {
  return work.spec.is_image() ? ImageWays(work) : std::vector{RowWay(work)};
}

std::string Version() {
  const dnnl::version_t& version = *dnnl::version();
  return std::to_string(version.major) + "." + std::to_string(version.minor) + "." +
         std::to_string(version.patch) + ", OpenMP";
}

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  return NormMain(argc, argv, {Version, IsPlainRowOrImageCase, Ways, omp_set_num_threads});
}
