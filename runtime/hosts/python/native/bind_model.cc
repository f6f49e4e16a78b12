// Models and sessions. _model.py passes dense NumPy arrays, and keeps a session to one thread.

#include <nanobind/ndarray.h>

#include "fusenorm/model.hpp"
#include "runtime/hosts/python/native/bindings.h"
#include "runtime/hosts/python/native/operands.h"

namespace fusenorm::python {
namespace {

template <class T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

Model Load(const nb::bytes& folder, bool no_fuse) {
  fusenorm_model_options options = fusenorm_model_options_init();
  options.no_fuse = no_fuse;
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

// Empty `lengths` and `token_types` are absent.
void Step(Session& session, const Vector<const int32_t>& ids, const Vector<const size_t>& lengths,
          const Vector<const int32_t>& token_types, bool last_only, const Vector<float>& output) {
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
  step.output = output.data();
  step.output_floats = output.size();
  const std::shared_ptr<ThreadPool> pool = OwnPool();
  const nb::gil_scoped_release released;
  Check(fusenorm_session_run(session.get(), &step, *pool));
}

nb::dict Profile(const Session& session) {
  nb::dict seconds;
  for (const fusenorm_op_time& time : session.Profile()) seconds[time.op] = time.seconds;
  return seconds;
}

}  // namespace

void BindModel(nb::module_& module) {
  nb::class_<Model>(module, "Model").def_static("load", Load).def("info", DescribeModel);
  nb::class_<Session>(module, "Session")
      .def("__init__", CreateSession)
      .def("step", Step)
      .def("reset", &Session::Reset)
      .def("context", [](const Session& session) { return session.info().context; })
      .def("position", [](const Session& session) { return session.info().position; })
      .def("profile", Profile);
}

}  // namespace fusenorm::python
