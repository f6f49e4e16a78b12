// Programs, and the binding of one call's tensors to them. What does not fit makes a call return
// false.

#include <nanobind/stl/vector.h>

#include <algorithm>

#include "runtime/hosts/python/native/bindings.h"
#include "runtime/hosts/python/native/program.h"
#include "runtime/hosts/python/native/python_threads.h"
#include "runtime/hosts/python/native/quantized_copy.h"

namespace fusenorm::python {
namespace {

Parameters ParametersFrom(nb::handle given) {
  if (given.is_none()) return {};
  return {given.attr("holder"),
          given.attr("weight"),
          given.attr("bias"),
          given.attr("copy"),
          nb::cast<size_t>(given.attr("rows")),
          nb::cast<size_t>(given.attr("first"))};
}

Instruction InstructionFrom(nb::handle given) {
  const auto number = [&](const char* name) {
    return static_cast<size_t>(nb::cast<int64_t>(given.attr(name)));
  };
  const auto real = [&](const char* name) { return nb::cast<float>(given.attr(name)); };
  return {static_cast<Instruction::Kind>(number("kind")),
          number("result"),
          number("x"),
          number("second"),
          number("third"),
          ParametersFrom(given.attr("own")),
          ParametersFrom(given.attr("gate")),
          static_cast<fusenorm_function>(number("activation")),
          number("head_dim"),
          real("eps"),
          real("offset"),
          real("scale"),
          real("cap"),
          nb::cast<bool>(given.attr("interleaved")),
          nb::cast<bool>(given.attr("causal"))};
}

struct Unfit {};

void Require(bool fits) {
  if (!fits) throw Unfit();
}

bool HasShape(const ArrayView& view, std::initializer_list<size_t> shape) {
  return std::ranges::equal(view.shape(), shape,
                            [](int64_t a, size_t b) { return static_cast<size_t>(a) == b; });
}

// Whether it has the shape, or 1 in place of any but the last of those sizes.
bool Broadcasts(const ArrayView& view, std::initializer_list<size_t> shape) {
  return std::ranges::equal(
             view.shape(), shape,
             [](int64_t a, size_t b) { return static_cast<size_t>(a) == b || a == 1; }) &&
         static_cast<size_t>(view.shape().back()) == *(shape.end() - 1);
}

class Binder {
 public:
  Binder(const ArrayView& x, fusenorm_pool* pool)
      : element_(x.element()), batch_(x.shape()[0]), tokens_(x.shape()[1]), pool_(pool) {}

  // `given` is a program, and then the other fields of a Call.
  void Bind(nb::handle given, Call& call) {
    call.program = nb::cast<const Program*>(given[0]);
    call.narrow = element_ != Element::kF32;
    size_t index = 0;
    for (ArrayView* view : {&call.mask, &call.cos, &call.sin, &call.keys, &call.values}) {
      if (const nb::object tensor = given[++index]; !tensor.is_none())
        Open(tensor, *view), Require(view->aligned());
    }
    call.bound.reserve(call.program->instructions.size());
    for (const Instruction& instruction : call.program->instructions)
      BindInstruction(instruction, call);
  }

 private:
  void Open(nb::handle tensor, ArrayView& view) {
    // A subclass may mean anything by its bytes.
    static const nb::handle kTensor =
        nb::object(nb::module_::import_("torch").attr("Tensor")).release();
    static const nb::handle kParameter =
        nb::object(nb::module_::import_("torch.nn").attr("Parameter")).release();
    Require(tensor.type().is(kTensor) || tensor.type().is(kParameter));
    view.Open("a tensor", tensor);
    Require(view.HasDenseRows() && view.element() != Element::kOther &&
            view.element() != Element::kI8);
    alive_.push_back(nb::borrow(tensor));
  }

  // Returns whether the module has that parameter. Pruning, say, takes it out of the dict.
  bool Find(const Parameters& parameters, nb::handle name, ArrayView& view) {
    if (name.is_none()) return false;
    const nb::handle tensor = PyDict_GetItem(parameters.holder.ptr(), name.ptr());
    Require(tensor.is_valid());
    if (tensor.is_none()) return false;
    Open(tensor, view);
    Require(view.element() == element_);
    return true;
  }

  fusenorm_input Vector(const Parameters& parameters, nb::handle name, size_t length) {
    ArrayView view;
    if (!Find(parameters, name, view)) return {};
    Require(HasShape(view, {length}));
    const char* data = view.data();
    if (!view.aligned())
      data = aligned_.emplace_back(data, data + length * view.element_bytes()).data();
    return Input(data + parameters.first * view.element_bytes(), TypeOf(view));
  }

  fusenorm_matrix Matrix(const Parameters& parameters, size_t outputs, size_t inputs) {
    ArrayView view;
    Require(Find(parameters, parameters.weight, view) &&
            HasShape(view, {parameters.rows, inputs}) && view.IsMatrix());
    if (parameters.copy.is_none())
      return fusenorm_matrix_of(
          Input(view.data() + parameters.first * view.stride(0), TypeOf(view), view.stride(0)),
          outputs, inputs);
    copies_.push_back(nb::cast<QuantizedCopy&>(parameters.copy).For(view, batch_ * tokens_, pool_));
    return fusenorm_matrix_of(
        Input(copies_.back().get() + parameters.first * Q8Bytes(inputs), FUSENORM_Q8_0), outputs,
        inputs);
  }

  void BindInstruction(const Instruction& instruction, Call& call) {
    const std::vector<size_t>& widths = call.program->widths;
    Bound& bound = call.bound.emplace_back();
    if (instruction.kind == Instruction::kLinear) {
      bound.weights = Matrix(instruction.own, widths[instruction.result], widths[instruction.x]);
      bound.bias = Vector(instruction.own, instruction.own.bias, instruction.own.rows);
      call.narrow |= bound.weights.type == FUSENORM_Q8_0;
      if (!instruction.gate.holder.is_valid()) return;
      bound.gate = Matrix(instruction.gate, widths[instruction.result], widths[instruction.x]);
      bound.gate_bias = Vector(instruction.gate, instruction.gate.bias, instruction.gate.rows);
      Require(bound.gate.type == bound.weights.type);
    } else if (instruction.kind == Instruction::kLayerNorm ||
               instruction.kind == Instruction::kRmsNorm) {
      bound.scale = Vector(instruction.own, instruction.own.weight, instruction.head_dim);
      bound.bias = Vector(instruction.own, instruction.own.bias, instruction.head_dim);
    } else if (instruction.kind == Instruction::kRope) {
      Require(
          call.cos.is_open() && call.sin.is_open() &&
          std::ranges::equal(call.cos.shape(), call.sin.shape()) &&
          call.cos.element() != Element::kU8 && call.sin.element() == call.cos.element() &&
          Broadcasts(call.cos, {batch_, tokens_, static_cast<size_t>(call.cos.shape().back())}));
    } else if (instruction.kind == Instruction::kAttention) {
      const size_t keys = call.keys.is_open() ? call.keys.shape()[2] : tokens_;
      Require(!call.mask.is_open() || Broadcasts(call.mask, {batch_, 1, tokens_, keys}));
      // torch would then align the first query with the first key.
      Require(!instruction.causal || tokens_ == 1 || tokens_ == keys);
      for (const ArrayView* cache : {&call.keys, &call.values}) {
        Require(!call.keys.is_open() ||
                (keys >= tokens_ &&
                 HasShape(*cache, {batch_, widths[instruction.second] / instruction.head_dim, keys,
                                   instruction.head_dim})));
      }
    }
  }

  Element element_;
  size_t batch_;
  size_t tokens_;
  fusenorm_pool* pool_;
  std::vector<nb::object> alive_;
  std::vector<QuantizedCopy::Blocks> copies_;
  std::vector<std::vector<char>> aligned_;
};

// x is a plain tensor of [batch, tokens, width] and y a new one. `kept` is None, or dense bytes of
// [batch, tokens].
bool RunPrograms(nb::handle given, nb::handle x_tensor, nb::handle y_tensor,
                 nb::handle kept_tensor) {
  ArrayView x, y, kept;
  x.Open("x", x_tensor);
  y.Open("y", y_tensor);
  if (!kept_tensor.is_none()) kept.Open("kept", kept_tensor);
  if (!x.RowStride(2)) return false;
  const std::shared_ptr<ThreadPool> pool = TorchPool();
  Binder binder(x, *pool);
  std::vector<Call> calls(nb::len(given));
  try {
    for (size_t i = 0; i < calls.size(); ++i) binder.Bind(given[i], calls[i]);
  } catch (const Unfit&) {
    return false;
  } catch (const nb::builtin_exception&) {  // A tensor that is sparse, or on another device.
    return false;
  }
  const nb::gil_scoped_release released;
  return RunCalls(calls, x, y, reinterpret_cast<const uint8_t*>(kept.data()), *pool);
}

}  // namespace

void BindProgram(nb::module_& module) {
  nb::class_<QuantizedCopy>(module, "QuantizedCopy")
      .def(nb::init<bool>())
      .def("refresh",
           [](QuantizedCopy& copy, nb::handle tensor) {
             ArrayView weight;
             weight.Open("weight", tensor);
             if (weight.IsMatrix()) copy.For(weight, 0, *TorchPool());
           })
      .def("clear", &QuantizedCopy::Clear);
  nb::class_<Program>(module, "Program")
      .def("__init__", [](Program* program, const nb::list& given, std::vector<size_t> widths,
                          std::vector<size_t> slots) {
        std::vector<Instruction> instructions;
        for (const nb::handle instruction : given)
          instructions.push_back(InstructionFrom(instruction));
        new (program) Program{std::move(instructions), std::move(widths), std::move(slots)};
      });
  DefineUnchecked(module, "run_programs", RunPrograms);
}

}  // namespace fusenorm::python
