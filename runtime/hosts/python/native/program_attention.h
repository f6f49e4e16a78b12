// A program's attention, on torch's masks and transformers' caches.

#ifndef FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_PROGRAM_ATTENTION_H_
#define FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_PROGRAM_ATTENTION_H_

#include "fusenorm/attention.h"
#include "runtime/hosts/python/native/program.h"

namespace fusenorm::python {

class ProgramAttention {
 public:
  // Rows of float32 for each of a group's tokens, and the result's. It may write to q.
  struct Operands {
    fusenorm_output q, k, v, y;
  };

  explicit ProgramAttention(fusenorm_pool* pool) : pool_(pool) {}

  // Returns false if a token that is left out could be seen.
  bool Run(const Call& call, const Instruction& instruction, const Group& group,
           const Operands& rows);

 private:
  bool RunSequence(const Call& call, const Instruction& instruction, const Group& sequence,
                   const Operands& rows);
  bool RunMasked(const Call& call, const Group& sequence, fusenorm_attention_args args);
  void Attend(fusenorm_attention_args args);

  fusenorm_pool* pool_;
  Buffer mask_, scratch_, workspace_;
};

}  // namespace fusenorm::python

#endif  // FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_PROGRAM_ATTENTION_H_
