// ONNX Runtime sessions of one norm, with constant weights and with inputs and outputs bound ahead.

#include <onnxruntime_cxx_api.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "bench/norms/harness/bench_program.h"

namespace fusenorm::bench {
namespace {

using Names = std::vector<std::string>;

constexpr auto kFloat = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;

struct Recipe {
  bool skip;         // One Skip operator, in place of Add and a norm.
  bool through_f32;  // Casts on the way in and out.
};

ONNXTensorElementDataType TypeOf(fusenorm_type type) {
  if (type == FUSENORM_F32) return kFloat;
  return type == FUSENORM_F16 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16
                              : ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16;
}

Ort::Value View(void* data, fusenorm_type type, const std::vector<int64_t>& shape) {
  static const auto kCpu = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  size_t bytes = ElementBytes(type);
  for (const int64_t extent : shape) bytes *= extent;
  return Ort::Value::CreateTensor(kCpu, data, bytes, shape.data(), shape.size(), TypeOf(type));
}

std::vector<int64_t> Shape(const Case& spec) {
  return {1, static_cast<int64_t>(spec.rows), static_cast<int64_t>(spec.cols)};
}

std::vector<Ort::ValueInfo> Declare(const Names& names, const Case& spec) {
  const Ort::TensorTypeAndShapeInfo tensor(TypeOf(spec.type), Shape(spec));
  const Ort::TypeInfo type = Ort::TypeInfo::CreateTensorInfo(tensor.GetConst());
  std::vector<Ort::ValueInfo> values;
  for (const std::string& name : names) values.emplace_back(name, type.GetConst());
  return values;
}

void AddNode(Ort::Graph& graph, const std::string& op, const Names& inputs, const Names& outputs,
             std::vector<Ort::OpAttr> attributes = {}) {
  const char* domain = op.starts_with("Skip") ? "com.microsoft" : "";
  Ort::Node node(op, domain, outputs[0], inputs, outputs, attributes);
  graph.AddNode(node);
}

template <class T>
std::vector<Ort::OpAttr> Attribute(const char* name, T value, OrtOpAttrType type) {
  std::vector<Ort::OpAttr> attributes;
  attributes.emplace_back(name, &value, 1, type);
  return attributes;
}

void AddConstant(Ort::Graph& graph, const char* name, void* data, fusenorm_type type, size_t cols) {
  Ort::Value value = View(data, type, {static_cast<int64_t>(cols)});
  graph.AddInitializer(name, value, /*data_is_external=*/true);
}

// From x and residual to y and sum, each name with `suffix` appended.
void AddNorm(Ort::Graph& graph, const Workload& work, Recipe recipe, const std::string& suffix) {
  const bool wide = recipe.through_f32;
  const fusenorm_type type = wide ? FUSENORM_F32 : work.spec.type;
  AddConstant(graph, "weight", wide ? work.weight_f32 : work.weight, type, work.spec.cols);
  if (work.bias) AddConstant(graph, "bias", wide ? work.bias_f32 : work.bias, type, work.spec.cols);

  Names inputs = {"x" + suffix};
  Names outputs = {"y" + suffix};
  std::string op = work.bias ? "LayerNormalization" : "RMSNormalization";
  if (recipe.skip) {
    op = work.bias ? "SkipLayerNormalization" : "SkipSimplifiedLayerNormalization";
    inputs.push_back("residual" + suffix);
    outputs.insert(outputs.end(), {"", "", "sum" + suffix});
  } else if (work.sum) {
    AddNode(graph, "Add", {inputs[0], "residual" + suffix}, {"sum" + suffix});
    inputs[0] = "sum" + suffix;
  }
  inputs.emplace_back("weight");
  if (work.bias) inputs.emplace_back("bias");
  AddNode(graph, op, inputs, outputs, Attribute("epsilon", kEps, ORT_OP_ATTR_FLOAT));
}

Ort::Model BuildModel(const Workload& work, Recipe recipe) {
  const Names inputs = work.sum ? Names{"x", "residual"} : Names{"x"};
  const Names outputs = work.sum ? Names{"y", "sum"} : Names{"y"};
  Ort::Graph graph;
  std::vector<Ort::ValueInfo> declared = Declare(inputs, work.spec);
  graph.SetInputs(declared);
  declared = Declare(outputs, work.spec);
  graph.SetOutputs(declared);
  if (recipe.through_f32) {
    const auto cast = [&](const std::string& from, const std::string& to, int64_t type) {
      AddNode(graph, "Cast", {from}, {to}, Attribute("to", type, ORT_OP_ATTR_INT));
    };
    for (const std::string& name : inputs) cast(name, name + "_f32", kFloat);
    AddNorm(graph, work, recipe, "_f32");
    for (const std::string& name : outputs) cast(name + "_f32", name, TypeOf(work.spec.type));
  } else {
    AddNorm(graph, work, recipe, "");
  }
  Ort::Model model({{"", 23}, {"com.microsoft", 1}});
  model.AddGraph(graph);
  return model;
}

Ort::Env& Environment() {
  static Ort::Env environment(ORT_LOGGING_LEVEL_FATAL, "bench");
  return environment;
}

Ort::SessionOptions Options(const Workload& work, int threads) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(threads);
  // The higher levels would only turn one recipe into another.
  options.SetGraphOptimizationLevel(ORT_ENABLE_BASIC);
  // The arena saves a small call some time, but would reserve gigabytes for a large one.
  if (work.bytes > size_t{64} << 20) options.DisableCpuMemArena();
  return options;
}

struct BoundSession {
  BoundSession(const Workload& work, Recipe recipe, int threads)
      : model(BuildModel(work, recipe)),
        session(Environment(), model, Options(work, threads)),
        binding(session) {
    const auto view = [&](void* data) { return View(data, work.spec.type, Shape(work.spec)); };
    binding.BindInput("x", view(work.x));
    binding.BindOutput("y", view(work.y));
    if (work.sum == nullptr) return;
    binding.BindInput("residual", view(work.residual));
    binding.BindOutput("sum", view(work.sum));
  }

  void Run() { session.Run(run_options, binding); }

  Ort::Model model;
  Ort::Session session;
  Ort::IoBinding binding;
  Ort::RunOptions run_options;
};

Call SetUp(const Workload& work, Recipe recipe, int threads) try {
  Environment();  // Must exist before a model is built.
  auto bound = std::make_shared<BoundSession>(work, recipe, threads);
  bound->Run();  // The first run records a memory pattern, and the second allocates for it.
  return {[bound] { bound->Run(); }};
} catch (const Ort::Exception& error) {
  if (work.spec.type == FUSENORM_F32 || recipe.through_f32) throw;
  throw Unsupported(error.what());
}

std::vector<Way> Ways(Workload& work, int threads) {
  std::vector<Way> ways;
  for (const Recipe recipe :
       {Recipe{true, true}, Recipe{false, true}, Recipe{false, false}, Recipe{true, false}}) {
    if ((recipe.skip && !work.sum) || (recipe.through_f32 && work.spec.type == FUSENORM_F32))
      continue;
    const std::string name = recipe.skip ? "Skip operator" : work.sum ? "Add and norm" : "norm";
    ways.push_back({name + (recipe.through_f32 ? " with casts" : ""),
                    [&work, recipe, threads] { return SetUp(work, recipe, threads); }});
  }
  return ways;
}

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  return NormMain(argc, argv, {Ort::GetVersionString, IsPlainRowCase, Ways});
}
