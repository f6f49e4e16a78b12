// The model families. Each reads its settings, declares its weights and builds its graph.

#ifndef FUSENORM_RUNTIME_EXECUTOR_MODELS_FAMILIES_FAMILIES_H_
#define FUSENORM_RUNTIME_EXECUTOR_MODELS_FAMILIES_FAMILIES_H_

#include "runtime/executor/formats/config.h"
#include "runtime/executor/models/tensor_reader.h"
#include "runtime/executor/models/transformer.h"

namespace fusenorm {

// An absent key has the default that transformers gives it.
void BuildGpt2(const io::Config& config, TensorReader& tensors, Transformer& model);
void BuildBert(const io::Config& config, TensorReader& tensors, Transformer& model);
void BuildLlama(const io::Config& config, TensorReader& tensors, Transformer& model);
void BuildQwen2(const io::Config& config, TensorReader& tensors, Transformer& model);
void BuildQwen3(const io::Config& config, TensorReader& tensors, Transformer& model);
void BuildGemma2(const io::Config& config, TensorReader& tensors, Transformer& model);
void BuildGemma3Text(const io::Config& config, TensorReader& tensors, Transformer& model);
// The language model of a checkpoint that also has a vision tower.
void BuildGemma3(const io::Config& config, TensorReader& tensors, Transformer& model);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_MODELS_FAMILIES_FAMILIES_H_
