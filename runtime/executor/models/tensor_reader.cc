#include "runtime/executor/models/tensor_reader.h"

#include <algorithm>

#include "simd/base/elements.h"

namespace fusenorm {

TensorReader::TensorReader(const std::string& folder)
    : folder_(folder), checkpoint_(folder), explained_(checkpoint_.tensors().size()) {}

void TensorReader::ChoosePrefix(std::initializer_list<std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    for (const io::StoredTensor& tensor : checkpoint_.tensors()) {
      if (!tensor.name.starts_with(prefix)) continue;
      prefix_ = prefix;
      return;
    }
  }
}

const io::StoredTensor& TensorReader::Take(const std::string& name,
                                           const std::vector<size_t>& shape) {
  const io::StoredTensor* tensor = checkpoint_.Find(name);
  if (tensor == nullptr) {
    Fail(FUSENORM_BAD_FILE, "%s: the tensor %s is missing; config.json implies it, with shape %s",
         folder_.c_str(), name.c_str(), io::ShapeText(shape).c_str());
  }
  if (!tensor->type && tensor->dtype != "F64") {
    Fail(FUSENORM_UNSUPPORTED, "%s: %s has dtype %s; a weight must be F32, F16, BF16 or F64",
         folder_.c_str(), name.c_str(), io::Printable(tensor->dtype).c_str());
  }
  if (tensor->shape != shape) {
    Fail(FUSENORM_BAD_FILE, "%s: %s has shape %s; config.json implies %s", folder_.c_str(),
         name.c_str(), io::ShapeText(tensor->shape).c_str(), io::ShapeText(shape).c_str());
  }
  explained_[static_cast<size_t>(tensor - checkpoint_.tensors().data())] = true;
  return *tensor;
}

std::vector<float> TensorReader::TakeVector(const std::string& name, size_t size) {
  const io::StoredTensor& tensor = Take(name, {size});
  std::vector<float> values(size);
  checkpoint_.ReadFloats(tensor, 0, values);
  return values;
}

MatrixSource TensorReader::TakeMatrix(const std::string& name, size_t outputs, size_t inputs,
                                      bool transposed) {
  const io::StoredTensor& tensor =
      Take(name, transposed ? std::vector{inputs, outputs} : std::vector{outputs, inputs});
  const auto read = [this, &tensor](size_t first, size_t count, void* rows) {
    const size_t cols = tensor.shape[1];
    if (!tensor.type) {
      return checkpoint_.ReadFloats(tensor, first * cols,
                                    {static_cast<float*>(rows), count * cols});
    }
    const size_t row_bytes = cols * ElementBytes(*tensor.type);
    checkpoint_.Read(tensor, first * row_bytes, count * row_bytes, rows);
  };
  return {name, outputs, inputs, tensor.type.value_or(FUSENORM_F32), transposed, read, {}};
}

MatrixSource TensorReader::Matrix(const std::string& module, size_t outputs, size_t inputs,
                                  bool bias, bool transposed) {
  MatrixSource source = TakeMatrix(prefix_ + module + ".weight", outputs, inputs, transposed);
  if (bias) source.bias = TakeVector(prefix_ + module + ".bias", outputs);
  return source;
}

NormWeights TensorReader::Norm(const std::string& module, NormWeights settings) {
  const auto take = [&](const char* name, const char* old_name) {
    const std::string stem = prefix_ + module;
    return TakeVector(stem + (Has(stem + old_name) ? old_name : name), settings.cols);
  };
  settings.weight = take(".weight", ".gamma");
  if (settings.kind == FUSENORM_LAYER_NORM) settings.bias = take(".bias", ".beta");
  return settings;
}

Vocabulary TensorReader::DeclareVocabulary(WeightStore& store, const std::string& module,
                                           size_t tokens, size_t hidden, bool tied) {
  const auto declare = [&](const std::string& name) {
    return store.Declare(Packing::kStacked,
                         {TakeMatrix(name, tokens, hidden, /*transposed=*/false)});
  };
  const std::string embedding = prefix_ + module + ".weight";
  const std::string nested_head = "language_model.lm_head.weight";
  const std::string head = Has(nested_head) ? nested_head : "lm_head.weight";
  if (!tied || (Has(embedding) && Has(head))) {
    return {declare(embedding), declare(head)};
  }
  // A writer that drops duplicates may have kept either name.
  const Linear* both = declare(Has(head) ? head : embedding);
  return {both, both};
}

void TensorReader::Skip(std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    const std::string dotted = std::string(".").append(part).append(".");
    for (size_t i = 0; i < explained_.size(); ++i) {
      const std::string name = std::string(".").append(checkpoint_.tensors()[i].name).append(".");
      if (name.find(dotted) != std::string::npos) explained_[i] = true;
    }
  }
}

void TensorReader::RequireAllExplained() const {
  const auto first = std::find(explained_.begin(), explained_.end(), false);
  if (first == explained_.end()) return;
  const std::string& name = checkpoint_.tensors()[first - explained_.begin()].name;
  const auto others = std::count(first + 1, explained_.end(), false);
  Fail(FUSENORM_UNSUPPORTED,
       "%s: the model that config.json describes has no use for the tensor %s%s; a task head, an "
       "adapter or another variant of the architecture is not supported",
       folder_.c_str(), io::Printable(name).c_str(),
       others == 0 ? "" : (" and " + std::to_string(others) + " more").c_str());
}

}  // namespace fusenorm
