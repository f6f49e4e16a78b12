// Views NumPy arrays by their C API, and torch tensors by DLPack's C exchange API.

#include "runtime/hosts/python/native/array_view.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#include <nanobind/ndarray.h>
#include <numpy/arrayobject.h>

#include <functional>
#include <numeric>
#include <string_view>

namespace fusenorm::python {
namespace {

// The start of DLPackExchangeAPI, major version 1. It is far quicker than __dlpack__, and takes
// parameters as they are.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const void* older;
  const void* allocate;
  const void* export_owned;
  const void* import_owned;
  int (*export_borrowed)(void* tensor, nb::dlpack::dltensor* view);
};

// These are never released, since the interpreter may be gone when statics are destroyed.
struct Known {
  nb::handle is_neg_name;
  PyTypeObject* tensor = nullptr;
  const ExchangeApi* exchange = nullptr;
} known;

// torch is optional and slow to import, and only those who have imported it hold tensors.
bool IsTensor(nb::handle object) {
  if (known.tensor == nullptr) {
    const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!torch.is_valid() || torch.is_none()) return false;
    known.tensor = reinterpret_cast<PyTypeObject*>(nb::getattr(torch, "Tensor").release().ptr());
  }
  return PyObject_TypeCheck(object.ptr(), known.tensor) != 0;
}

const ExchangeApi& Exchange() {
  if (known.exchange == nullptr) {
    const nb::object capsule = nb::getattr(reinterpret_cast<PyObject*>(known.tensor),
                                           "__dlpack_c_exchange_api__", nb::none());
    if (!nb::isinstance<nb::capsule>(capsule)) {
      throw nb::type_error("torch tensors need torch 2.10 or later");
    }
    const auto* api = static_cast<const ExchangeApi*>(nb::borrow<nb::capsule>(capsule).data());
    if (api->major_version != 1) throw nb::type_error("this torch has no DLPack of version 1");
    known.exchange = api;
  }
  return *known.exchange;
}

Element ElementOf(const PyArray_Descr& dtype) {
  if (dtype.type_num == NPY_FLOAT) return Element::kF32;
  if (dtype.type_num == NPY_HALF) return Element::kF16;
  if (dtype.type_num == NPY_BYTE) return Element::kI8;
  if (dtype.type_num == NPY_UBYTE) return Element::kU8;
  // That of ml_dtypes, which has no fixed number.
  return std::string_view(dtype.typeobj->tp_name).ends_with("bfloat16") ? Element::kBf16
                                                                        : Element::kOther;
}

Element ElementOf(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  const auto code = static_cast<Code>(type.code);
  if (code == Code::Float && type.bits == 32) return Element::kF32;
  if (code == Code::Float && type.bits == 16) return Element::kF16;
  if (code == Code::Bfloat && type.bits == 16) return Element::kBf16;
  if (code == Code::Int && type.bits == 8) return Element::kI8;
  return code == Code::UInt && type.bits == 8 ? Element::kU8 : Element::kOther;
}

}  // namespace

size_t Count(Shape shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
}

std::string Describe(Shape shape) {
  nb::list extents;
  for (const int64_t extent : shape) extents.append(extent);
  return nb::repr(nb::tuple(extents)).c_str();
}

std::string DescribeAttribute(nb::handle object, const char* name) {
  const nb::object value = nb::getattr(object, name);
  return nb::str(nb::handle(value)).c_str();
}

nb::object EmptyLike(nb::handle like) {
  auto* array = reinterpret_cast<PyArrayObject*>(like.ptr());
  if (!PyArray_CheckExact(like.ptr()) || PyArray_ISBYTESWAPPED(array)) return nb::none();
  PyObject* result = PyArray_NewLikeArray(array, NPY_CORDER, nullptr, /*subok=*/0);
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

void ImportNumpy() {
  if (PyArray_ImportNumPyAPI() != 0) nb::raise_python_error();
  known.is_neg_name = PyUnicode_InternFromString("is_neg");
}

void ArrayView::Open(const char* name, nb::handle array) {
  array_ = nb::borrow(array);
  is_tensor_ = !PyArray_Check(array.ptr());
  if (!is_tensor_) {
    if (!PyArray_CheckExact(array.ptr()) && nb::hasattr(array, "mask")) {
      nb::raise_type_error("%s is a masked array; fill it or pass its data", name);
    }
    OpenNumpy();
  } else if (IsTensor(array)) {
    OpenTensor(name);
  } else {
    nb::raise_type_error("%s is of type %s; it must be a NumPy array or a torch tensor", name,
                         nb::inst_name(array).c_str());
  }

  plain_ = usable_;
  low_ = high_ = reinterpret_cast<uintptr_t>(data_);
  if (Count(shape()) == 0) {
    // An empty tensor's data is null, which to the library means an absent operand.
    alignas(std::max_align_t) static char nothing;
    data_ = &nothing;
    low_ = high_ = 0;
    usable_ = true;
    return;
  }
  uintptr_t address_bits = low_;
  high_ += element_bytes_;
  for (size_t axis = 0; axis < rank_; ++axis) {
    if (shape_[axis] == 1) continue;
    (strides_[axis] < 0 ? low_ : high_) += (shape_[axis] - 1) * strides_[axis];
    address_bits |= strides_[axis];
  }
  usable_ = usable_ && (address_bits & (element_bytes_ - 1)) == 0;
}

void ArrayView::OpenNumpy() {
  auto* array = reinterpret_cast<PyArrayObject*>(array_.ptr());
  data_ = PyArray_BYTES(array);
  element_bytes_ = PyArray_ITEMSIZE(array);
  read_only_ = !PyArray_ISWRITEABLE(array);
  usable_ = PyArray_ISNOTSWAPPED(array);
  rank_ = PyArray_NDIM(array);
  for (size_t axis = 0; axis < rank_; ++axis) {
    shape_[axis] = PyArray_DIMS(array)[axis];
    strides_[axis] = PyArray_STRIDES(array)[axis];
  }
  element_ = ElementOf(*PyArray_DESCR(array));
}

void ArrayView::OpenTensor(const char* name) {
  nb::dlpack::dltensor view;
  const bool exported = Exchange().export_borrowed(array_.ptr(), &view) == 0;
  if (!exported) PyErr_Clear();
  if (!exported || view.device.device_type != nb::device::cpu::value ||
      static_cast<size_t>(view.ndim) > kMaxRank ||
      (view.data == nullptr && Count(Shape(view.shape, view.ndim)) != 0)) {
    nb::raise_type_error(
        "%s must be a plain dense tensor on the CPU; it is a %s on %s, with layout %s", name,
        nb::inst_name(array_).c_str(), DescribeAttribute(array_, "device").c_str(),
        DescribeAttribute(array_, "layout").c_str());
  }
  data_ = static_cast<char*>(view.data) + view.byte_offset;
  element_ = ElementOf(view.dtype);
  element_bytes_ = view.dtype.bits / 8;
  rank_ = view.ndim;
  for (size_t axis = 0; axis < rank_; ++axis) {
    shape_[axis] = view.shape[axis];
    strides_[axis] = view.strides[axis] * static_cast<int64_t>(element_bytes_);
  }
  // torch negates some views lazily, and DLPack cannot say so.
  usable_ = array_.attr(known.is_neg_name)().is(Py_False);
}

std::optional<size_t> ArrayView::RowStride(size_t axis) const {
  if (!usable_) return std::nullopt;
  if (low_ == high_) return 0;
  auto expected = static_cast<int64_t>(element_bytes_);
  for (size_t i = rank_; i-- > axis;) {
    if (shape_[i] != 1 && strides_[i] != expected) return std::nullopt;
    expected *= shape_[i];
  }
  const int64_t row_bytes = expected;
  int64_t stride = 0;
  for (size_t i = axis; i-- > 0;) {
    if (shape_[i] == 1) continue;
    if (stride == 0) stride = expected = strides_[i];
    if (strides_[i] != expected || stride < row_bytes) return std::nullopt;
    expected *= shape_[i];
  }
  return stride == 0 ? row_bytes : stride;
}

std::optional<std::array<size_t, 2>> ArrayView::NestedStrides() const {
  if (usable_ && low_ == high_) return {{0, 0}};
  auto span = static_cast<int64_t>(element_bytes_);
  if (!usable_ || (shape_[2] != 1 && strides_[2] != span)) return std::nullopt;
  span *= shape_[2];
  std::array<size_t, 2> strides{};
  const size_t inner = strides_[0] < strides_[1] ? 0 : 1;
  for (const size_t axis : {inner, 1 - inner}) {
    if (shape_[axis] == 1) continue;
    if (strides_[axis] < span) return std::nullopt;
    strides[axis] = strides_[axis];
    span += (shape_[axis] - 1) * strides_[axis];
  }
  return strides;
}

bool ArrayView::IsChannelsLast() const {
  if (!usable_ || rank_ < 3 || RowStride(0).has_value()) return false;
  auto expected = static_cast<int64_t>(element_bytes_);
  const auto is_next = [&](size_t axis) {
    const bool dense = shape_[axis] == 1 || strides_[axis] == expected;
    expected *= shape_[axis];
    return dense;
  };
  bool dense = is_next(1);
  for (size_t axis = rank_ - 1; axis > 1; --axis) dense = dense && is_next(axis);
  return dense && is_next(0);
}

bool ArrayView::IsBroadcast() const {
  for (size_t axis = 0; axis < rank_ && low_ != high_; ++axis) {
    if (shape_[axis] > 1 && strides_[axis] == 0) return true;
  }
  return false;
}

}  // namespace fusenorm::python
