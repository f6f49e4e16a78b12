// Runs a norm node: reads its tensors, checks their shapes, and shards on the session's threads.

#include "runtime/hosts/onnxruntime/norm_node.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "fusenorm/fusenorm.hpp"

namespace fusenorm::ort {
namespace {

using Shape = std::span<const int64_t>;

struct Tensor {
  fusenorm_input input() const { return Input(data, type); }
  fusenorm_output output() const { return Output(data, type); }

  void* data = nullptr;
  fusenorm_type type = FUSENORM_F32;
  std::vector<int64_t> shape;
};

size_t Count(Shape shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
}

std::string Describe(Shape shape) {
  std::string text;
  for (int64_t extent : shape) text.append(text.empty() ? "" : ", ").append(std::to_string(extent));
  return "[" + text + "]";
}

Shape WithoutLeadingOnes(Shape shape) {
  while (!shape.empty() && shape.front() == 1) shape = shape.subspan(1);
  return shape;
}

// The operators are registered for no other types.
fusenorm_type TypeOf(ONNXTensorElementDataType type) {
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) return FUSENORM_F32;
  return type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16 ? FUSENORM_F16 : FUSENORM_BF16;
}

// The tensors and threads of one run of a node. An absent tensor has no data.
struct Call {
  Tensor View(const OrtValue* value) const {
    Tensor tensor;
    if (value == nullptr) return tensor;
    OrtTensorTypeAndShapeInfo* info = nullptr;
    ThrowIfFailed(api, api.GetTensorTypeAndShape(value, &info));
    const std::unique_ptr<OrtTensorTypeAndShapeInfo, decltype(api.ReleaseTensorTypeAndShapeInfo)>
        owner(info, api.ReleaseTensorTypeAndShapeInfo);
    ONNXTensorElementDataType type{};
    ThrowIfFailed(api, api.GetTensorElementType(info, &type));
    tensor.type = TypeOf(type);
    size_t rank = 0;
    ThrowIfFailed(api, api.GetDimensionsCount(info, &rank));
    tensor.shape.resize(rank);
    ThrowIfFailed(api, api.GetDimensions(info, tensor.shape.data(), rank));
    ThrowIfFailed(api, api.GetTensorMutableData(const_cast<OrtValue*>(value), &tensor.data));
    return tensor;
  }

  Tensor Read(size_t index) const {
    size_t count = 0;
    ThrowIfFailed(api, api.KernelContext_GetInputCount(context, &count));
    const OrtValue* value = nullptr;
    if (index < count) ThrowIfFailed(api, api.KernelContext_GetInput(context, index, &value));
    return View(value);
  }

  fusenorm_input ReadParameter(size_t index, const char* name, Shape row) const {
    const Tensor tensor = Read(index);
    if (tensor.data != nullptr &&
        !std::ranges::equal(WithoutLeadingOnes(tensor.shape), WithoutLeadingOnes(row))) {
      throw std::invalid_argument(std::string(name) + " has shape " + Describe(tensor.shape) +
                                  "; fusenorm needs that of the normalized axes, " + Describe(row));
    }
    return tensor.input();
  }

  Tensor Allocate(size_t index, Shape shape) const {
    size_t count = 0;
    ThrowIfFailed(api, api.KernelContext_GetOutputCount(context, &count));
    if (index >= count) return {};
    OrtValue* value = nullptr;
    ThrowIfFailed(api,
                  api.KernelContext_GetOutput(context, index, shape.data(), shape.size(), &value));
    return View(value);
  }

  static void ParallelFor(void* host, size_t count, fusenorm_task task, void* task_context) {
    const Call& call = *static_cast<const Call*>(host);
    ThrowIfFailed(call.api,
                  call.api.KernelContext_ParallelFor(call.context, task, count, 0, task_context));
  }

  const OrtApi& api;
  OrtKernelContext* context;
};

// How many rows the skip input has. It may lack leading axes of x, and then repeats along them.
size_t SkipRows(Shape skip, Shape x) {
  const Shape own = WithoutLeadingOnes(skip);
  if (own.size() > x.size() || !std::ranges::equal(own, x.last(own.size())) ||
      Count(own) % x.back() != 0) {
    throw std::invalid_argument("skip has shape " + Describe(skip) + "; the input has " +
                                Describe(x));
  }
  return Count(own) / x.back();
}

// Moves on by args.rows, except in the skip input.
void Advance(fusenorm_args& args) {
  const size_t bytes = args.rows * args.cols * (args.x.type == FUSENORM_F32 ? 4 : 2);
  args.x.data = static_cast<const char*>(args.x.data) + bytes;
  args.y.data = static_cast<char*>(args.y.data) + bytes;
  if (args.sum.data != nullptr) args.sum.data = static_cast<char*>(args.sum.data) + bytes;
  if (args.mean != nullptr) args.mean += args.rows;
  if (args.inv_std != nullptr) args.inv_std += args.rows;
}

}  // namespace

void ThrowIfFailed(const OrtApi& api, OrtStatus* status) {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, decltype(api.ReleaseStatus)> owner(status, api.ReleaseStatus);
  throw std::runtime_error(api.GetErrorMessage(status));
}

NormNode::NormNode(const OrtApi& api, const OrtKernelInfo* info, const Signature& signature)
    : api_(api),
      signature_(signature),
      eps_(signature.default_eps),
      // A session does not tell its thread count. This only bounds the shards that it is handed.
      threads_(std::max(1U, std::thread::hardware_concurrency())) {
  // An absent attribute gives a status, and keeps its default.
  api.ReleaseStatus(api.KernelInfoGetAttribute_float(info, "epsilon", &eps_));
  if (signature.skip == kNone) {
    api.ReleaseStatus(api.KernelInfoGetAttribute_int64(info, "axis", &axis_));
  }
}

void NormNode::Compute(OrtKernelContext* context) const {
  Call call{api_, context};
  const Tensor x = call.Read(0);
  const auto rank = static_cast<int64_t>(x.shape.size());
  if (axis_ < -rank || axis_ >= rank) {
    throw std::invalid_argument("axis is " + std::to_string(axis_) + "; the input has shape " +
                                Describe(x.shape));
  }
  const int64_t axis = axis_ < 0 ? axis_ + rank : axis_;
  const Shape row = Shape(x.shape).subspan(axis);
  std::vector<int64_t> statistics = x.shape;
  std::fill(statistics.begin() + axis, statistics.end(), 1);
  const size_t rows = Count(statistics);

  fusenorm_args args = fusenorm_args_init(signature_.kind, rows, Count(row), eps_);
  args.x = x.input();
  args.weight = call.ReadParameter(signature_.weight, "the scale", row);
  args.bias = call.ReadParameter(signature_.bias, "the bias", row);
  args.x_bias = call.ReadParameter(signature_.x_bias, "the input's bias", row);
  args.y = call.Allocate(0, x.shape).output();
  args.sum = call.Allocate(signature_.sum, x.shape).output();
  args.mean = static_cast<float*>(call.Allocate(signature_.mean, statistics).data);
  args.inv_std = static_cast<float*>(call.Allocate(signature_.inv_std, statistics).data);
  if (Count(x.shape) == 0) return;

  // In 16 bits, ONNX rounds the normalized value, while the Skip operators keep float32 throughout.
  if (signature_.skip == kNone) {
    args.round_normalized = x.type != FUSENORM_F32;
  } else {
    const Tensor skip = call.Read(signature_.skip);
    args.rows = SkipRows(skip.shape, x.shape);
    args.residual = skip.input();
    args.unrounded_sum = x.type != FUSENORM_F32;
  }

  const ThreadPool pool(Call::ParallelFor, &call, threads_);
  for (size_t done = 0; done < rows; done += args.rows) {
    Run(args, pool);
    if (args.rows < rows) Advance(args);
  }
}

}  // namespace fusenorm::ort
