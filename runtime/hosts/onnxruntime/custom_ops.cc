// The entry point that ONNX Runtime looks for, and the operators that it registers.
//
// They have a domain of their own, because overriding the built-ins harms other models. A custom
// operator in com.microsoft raises that domain's default opset, and a model that does not import
// the domain then fails to load as soon as the optimizer fuses a Gelu.

#include <array>
#include <exception>
#include <memory>
#include <vector>

#include "runtime/hosts/onnxruntime/norm_node.h"

namespace fusenorm::ort {
namespace {

constexpr uint32_t kApiVersion = 17;  // ONNX Runtime 1.17 lent its threads to custom operators.
constexpr char kDomain[] = "ai.fusenorm";

// A profile shows an operator's name and not its domain, hence the prefix.
// clang-format off
constexpr std::array<Signature, 5> kSignatures = {{
    {.name = "FusenormLayerNormalization", .kind = FUSENORM_LAYER_NORM, .default_eps = 1e-5f,
     .inputs = 3, .bias = 2, .outputs = 3, .mean = 1, .inv_std = 2},
    {.name = "FusenormRMSNormalization", .kind = FUSENORM_RMS_NORM, .default_eps = 1e-5f,
     .inputs = 2, .outputs = 1},
    {.name = "FusenormSimplifiedLayerNormalization", .kind = FUSENORM_RMS_NORM,
     .default_eps = 1e-5f, .inputs = 2, .outputs = 2, .inv_std = 1},
    {.name = "FusenormSkipLayerNormalization", .kind = FUSENORM_LAYER_NORM, .default_eps = 1e-12f,
     .inputs = 5, .skip = 1, .weight = 2, .bias = 3, .x_bias = 4,
     .outputs = 4, .mean = 1, .inv_std = 2, .sum = 3},
    {.name = "FusenormSkipSimplifiedLayerNormalization", .kind = FUSENORM_RMS_NORM,
     .default_eps = 1e-12f, .inputs = 4, .skip = 1, .weight = 2, .x_bias = 3,
     .outputs = 4, .mean = 1, .inv_std = 2, .sum = 3},
}};
// clang-format on

constexpr std::array kTypes = {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                               ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
                               ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16};

template <class Body>
OrtStatus* StatusOf(const OrtApi& api, Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception& exception) {
    return api.CreateStatus(ORT_INVALID_ARGUMENT, exception.what());
  }
}

// One operator in one element type.
class Operator : public OrtCustomOp {
 public:
  Operator(const Signature& signature, ONNXTensorElementDataType type)
      : OrtCustomOp{}, signature_(&signature), type_(type) {
    using Op = const OrtCustomOp*;
    version = kApiVersion;
    GetName = [](Op op) { return Of(op).signature_->name; };
    GetExecutionProviderType = [](Op) { return "CPUExecutionProvider"; };
    GetInputMemoryType = [](Op, size_t) { return OrtMemTypeDefault; };

    GetInputTypeCount = [](Op op) { return Of(op).signature_->inputs; };
    GetInputType = [](Op op, size_t) { return Of(op).type_; };
    GetInputCharacteristic = [](Op op, size_t index) {
      return index <= Of(op).signature_->weight ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
    };

    GetOutputTypeCount = [](Op op) { return Of(op).signature_->outputs; };
    GetOutputType = [](Op op, size_t index) {
      const bool statistic = index != 0 && index != Of(op).signature_->sum;
      return statistic ? ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT : Of(op).type_;
    };
    GetOutputCharacteristic = [](Op, size_t index) {
      return index == 0 ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
    };

    CreateKernelV2 = [](Op op, const OrtApi* api, const OrtKernelInfo* info, void** kernel) {
      return StatusOf(*api, [&] { *kernel = new NormNode(*api, info, *Of(op).signature_); });
    };
    KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
      const NormNode& node = *static_cast<const NormNode*>(kernel);
      return StatusOf(node.api(), [&] { node.Compute(context); });
    };
    KernelDestroy = [](void* kernel) { delete static_cast<NormNode*>(kernel); };
  }

 private:
  static const Operator& Of(const OrtCustomOp* op) { return *static_cast<const Operator*>(op); }

  const Signature* signature_;
  ONNXTensorElementDataType type_;
};

// Sessions point into it, so it lives as long as this library is loaded.
class Domain {
 public:
  explicit Domain(const OrtApi& api) : domain_(nullptr, api.ReleaseCustomOpDomain) {
    for (const Signature& signature : kSignatures) {
      for (const auto type : kTypes) operators_.emplace_back(signature, type);
    }
    OrtCustomOpDomain* domain = nullptr;
    ThrowIfFailed(api, api.CreateCustomOpDomain(kDomain, &domain));
    domain_.reset(domain);
    for (const Operator& op : operators_) ThrowIfFailed(api, api.CustomOpDomain_Add(domain, &op));
  }

  OrtCustomOpDomain* get() const { return domain_.get(); }

 private:
  std::vector<Operator> operators_;
  std::unique_ptr<OrtCustomOpDomain, decltype(OrtApi::ReleaseCustomOpDomain)> domain_;
};

}  // namespace
}  // namespace fusenorm::ort

extern "C" FUSENORM_API OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                     const OrtApiBase* base) {
  namespace ort = fusenorm::ort;
  const OrtApi* api = base->GetApi(ort::kApiVersion);
  if (api == nullptr) {
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "fusenorm needs ONNX Runtime 1.17 or later");
  }
  return ort::StatusOf(*api, [&] {
    static const ort::Domain domain(*api);
    ort::ThrowIfFailed(*api, api->AddCustomOpDomain(options, domain.get()));
  });
}
