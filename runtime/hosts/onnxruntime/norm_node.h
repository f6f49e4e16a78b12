// One norm node of an ONNX Runtime session: its attributes, and how it maps onto fusenorm_args.

#ifndef FUSENORM_RUNTIME_HOSTS_ONNXRUNTIME_NORM_NODE_H_
#define FUSENORM_RUNTIME_HOSTS_ONNXRUNTIME_NORM_NODE_H_

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <cstdint>

#include "fusenorm/fusenorm.h"

namespace fusenorm::ort {

inline constexpr size_t kNone = SIZE_MAX;

// An operator, and where it has each operand or else kNone. x and y are first. The inputs after
// `weight` and the outputs after y are optional.
struct Signature {
  const char* name;
  fusenorm_kind kind;
  float default_eps;

  size_t inputs;
  size_t skip = kNone;
  size_t weight = 1;
  size_t bias = kNone;
  size_t x_bias = kNone;

  size_t outputs;
  size_t mean = kNone;
  size_t inv_std = kNone;
  size_t sum = kNone;
};

// Throws the message of a status that is not null, and releases the status.
void ThrowIfFailed(const OrtApi& api, OrtStatus* status);

class NormNode {
 public:
  NormNode(const OrtApi& api, const OrtKernelInfo* info, const Signature& signature);

  const OrtApi& api() const { return api_; }

  // Throws on a wrong shape. Several threads may call it at once.
  void Compute(OrtKernelContext* context) const;

 private:
  const OrtApi& api_;
  const Signature& signature_;
  float eps_;
  int64_t axis_ = -1;
  size_t threads_;
};

}  // namespace fusenorm::ort

#endif  // FUSENORM_RUNTIME_HOSTS_ONNXRUNTIME_NORM_NODE_H_
