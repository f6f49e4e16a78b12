// Models and sessions. _model.py passes dense NumPy arrays, and keeps a session to one thread.

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "fusenorm/model.hpp"
#include "runtime/hosts/python/native/bindings.h"
#include "runtime/hosts/python/native/operands.h"

namespace fusenorm::python {
namespace {

template <class T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Lives as long as `weights`. The library knows which names there are.
const char* ToWeights(nb::handle weights) {
  if (weights.is_none()) return nullptr;
  if (!nb::isinstance<nb::str>(weights)) {
    nb::raise_type_error("weights is of type %s; it must be 'q8_0' or None",
                         nb::inst_name(weights).c_str());
  }
  const char* name = nb::borrow<nb::str>(weights).c_str();
  if (name == nullptr) nb::raise_python_error();
  if (std::strlen(name) != nb::len(weights)) {
    RaiseValueError("weights is %s; it must be 'q8_0' or None", nb::repr(weights).c_str());
  }
  return name;
}

Model Load(const nb::bytes& folder, nb::handle weights, bool no_fuse) {
  fusenorm_model_options options = fusenorm_model_options_init();
  options.no_fuse = no_fuse;
  options.weights = ToWeights(weights);
  const std::string path(folder.c_str(), folder.size());
  if (path.find('\0') != std::string::npos) RaiseValueError("folder has a null character");
  const std::shared_ptr<ThreadPool> pool = OwnPool();
  const nb::gil_scoped_release released;
  return Model::Load(path, *pool, options);
}

nb::dict DescribeModel(const Model& model) {
  const fusenorm_model_info& info = model.info();
  nb::dict fields;
  fields["family"] = info.family;
  fields["causal"] = info.causal != 0;
  fields["layers"] = info.layers;
  fields["hidden"] = info.hidden;
  fields["vocabulary"] = info.vocabulary;
  fields["token_types"] = info.token_types;
  fields["output_cols"] = info.output_cols;
  fields["max_positions"] = info.max_positions;
  fields["weight_bytes"] = info.weight_bytes;
  fields["graph"] = info.graph;
  return fields;
}

// It has no pool, since each step takes the one of that moment.
void CreateSession(Session* session, const Model& model, nb::handle context, bool profile) {
  fusenorm_session_options options = fusenorm_session_options_init();
  options.context = ToSize("context", context);
  options.profile = profile;
  new (session) Session(model, nullptr, options);
}

nb::tuple SpecialIds(const Model& model, fusenorm_token_role role) {
  nb::list ids;
  for (const int32_t id : model.SpecialIds(role)) ids.append(id);
  return nb::tuple(ids);
}

// Without its output, and checked. Empty `lengths` and `token_types` are absent.
fusenorm_step CheckedStep(const Session& session, const Vector<const int32_t>& ids,
                          const Vector<const size_t>& lengths,
                          const Vector<const int32_t>& token_types, bool last_only) {
  fusenorm_step step = fusenorm_step_init();
  step.tokens = ids.size();
  step.ids = ids.data();
  step.sequences = lengths.size();
  if (lengths.size() != 0) step.lengths = lengths.data();
  if (token_types.size() != 0) {
    detail::CheckLength("token_types", token_types.size(), ids.size());
    step.token_types = token_types.data();
  }
  step.last_only = last_only;
  Check(fusenorm_session_check(session.get(), &step));
  return step;
}

// The start of `rest`: some tokens of a decoder's sequence, or whole sequences of an encoder.
fusenorm_step FirstChunk(const fusenorm_step& rest, bool causal, size_t chunk_tokens) {
  fusenorm_step chunk = rest;
  if (causal) {
    chunk.tokens = std::min(rest.tokens, chunk_tokens);
    chunk.lengths = nullptr;
    chunk.sequences = 0;
  } else if (rest.lengths != nullptr) {
    chunk.tokens = rest.lengths[0];
    chunk.sequences = 1;
    while (chunk.sequences < rest.sequences &&
           chunk.tokens + rest.lengths[chunk.sequences] <= chunk_tokens) {
      chunk.tokens += rest.lengths[chunk.sequences++];
    }
  }
  return chunk;
}

// Python's signal handlers run between chunks. If one raises, the chunks so far stay in the
// session.
void RunInChunks(Session& session, fusenorm_step rest, bool causal,
                 const std::shared_ptr<ThreadPool>& pool) {
  const size_t floats_per_token = rest.last_only != 0 ? 0 : rest.output_floats / rest.tokens;
  const size_t chunk_tokens = session.info().chunk_tokens;
  const auto advance = [](auto*& array, size_t count) {
    if (array != nullptr) array += count;
  };
  while (rest.tokens != 0) {
    const fusenorm_step chunk = FirstChunk(rest, causal, chunk_tokens);
    {
      const nb::gil_scoped_release released;
      Check(fusenorm_session_run(session.get(), &chunk, *pool));
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    rest.tokens -= chunk.tokens;
    rest.sequences -= chunk.sequences;
    rest.output_floats -= chunk.tokens * floats_per_token;
    advance(rest.ids, chunk.tokens);
    advance(rest.token_types, chunk.tokens);
    advance(rest.lengths, chunk.sequences);
    advance(rest.unpadded, chunk.sequences);
    advance(rest.hidden, chunk.tokens * floats_per_token);
    advance(rest.output, chunk.tokens * floats_per_token);
  }
}

void Step(Session& session, const Vector<const int32_t>& ids, const Vector<const size_t>& lengths,
          const Vector<const int32_t>& token_types, bool last_only, bool causal,
          const Vector<float>& output) {
  fusenorm_step step = CheckedStep(session, ids, lengths, token_types, last_only);
  step.output = output.data();
  step.output_floats = output.size();
  RunInChunks(session, step, causal, OwnPool());
}

nb::dict Profile(const Session& session) {
  nb::dict seconds;
  for (const fusenorm_op_time& time : session.Profile()) seconds[time.op] = time.seconds;
  return seconds;
}

}  // namespace

void BindModel(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_static("load", Load, nb::arg(), nb::arg().none(), nb::arg())
      .def("info", DescribeModel)
      .def("next_token",
           [](const Model& model, const Vector<const float>& logits,
              const Vector<const int32_t>& ids, size_t generated) {
             return model.NextToken({logits.data(), logits.size()}, {ids.data(), ids.size()},
                                    generated);
           })
      .def("end_ids", [](const Model& model) { return SpecialIds(model, FUSENORM_END_TOKEN); })
      .def("begin_ids", [](const Model& model) { return SpecialIds(model, FUSENORM_BEGIN_TOKEN); })
      .def("pad_ids", [](const Model& model) { return SpecialIds(model, FUSENORM_PAD_TOKEN); });
  nb::class_<Session>(module, "Session")
      .def("__init__", CreateSession)
      .def("check",
           [](const Session& session, const Vector<const int32_t>& ids,
              const Vector<const size_t>& lengths, const Vector<const int32_t>& token_types,
              bool last_only) { CheckedStep(session, ids, lengths, token_types, last_only); })
      .def("step", Step)
      .def("truncate", &Session::Truncate)
      .def("reset", &Session::Reset)
      .def("context", [](const Session& session) { return session.info().context; })
      .def("position", [](const Session& session) { return session.info().position; })
      .def("profile", Profile);
}

}  // namespace fusenorm::python
