// A NumPy array or torch tensor as memory: its data, element type, shape and strides.

#ifndef FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_ARRAY_VIEW_H_
#define FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_ARRAY_VIEW_H_

#include <nanobind/nanobind.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace fusenorm::python {

namespace nb = nanobind;

using Shape = std::span<const int64_t>;

size_t Count(Shape shape);
std::string Describe(Shape shape);
std::string DescribeAttribute(nb::handle object, const char* name);

// The first three are numbered as in fusenorm_type.
enum class Element { kF32, kF16, kBf16, kI8, kU8, kOther };

class ArrayView {
 public:
  // Views `array`, and keeps it alive. Anything but a dense array or tensor on the CPU raises an
  // error that calls it `name`.
  void Open(const char* name, nb::handle array);

  bool is_open() const { return array_.is_valid(); }
  nb::handle array() const { return array_; }
  bool is_tensor() const { return is_tensor_; }
  bool read_only() const { return read_only_; }
  Element element() const { return element_; }
  size_t element_bytes() const { return element_bytes_; }
  char* data() const { return data_; }
  Shape shape() const { return {shape_.data(), rank_}; }
  // In bytes, and 0 for an axis of one, so that it broadcasts.
  size_t stride(size_t axis) const { return shape_[axis] == 1 ? 0 : strides_[axis]; }
  // Whether its last axis is dense, and its bits are its values.
  bool HasDenseRows() const {
    return plain_ && rank_ != 0 && (shape_[rank_ - 1] == 1 || stride(rank_ - 1) == element_bytes_);
  }
  // Whether it is such a matrix, with rows that follow each other.
  bool IsMatrix() const {
    return rank_ == 2 && HasDenseRows() &&
           (shape_[0] == 1 || strides_[0] >= shape_[1] * static_cast<int64_t>(element_bytes_));
  }
  // A parameter that is mapped from a file may not be.
  bool aligned() const { return usable_; }

  // With the axes before `axis` as rows, the bytes from one row to the next. There is none if a
  // kernel cannot use the memory as it is: if it is misaligned or byte-swapped, or a row has gaps,
  // or the rows are not evenly spaced upward.
  std::optional<size_t> RowStride(size_t axis) const;

  // For three axes whose last is dense: the strides of the other two, if they lead upward and one
  // spans all of the other.
  std::optional<std::array<size_t, 2>> NestedStrides() const;

  // Whether the memory is dense and usable once axis 1 is moved to the end, and not before.
  bool IsChannelsLast() const;

  // Whether an axis has stride 0, so that several elements are one.
  bool IsBroadcast() const;

  // Whether the two arrays' address ranges meet. Interleaved arrays count.
  bool MayOverlap(const ArrayView& other) const { return low_ < other.high_ && other.low_ < high_; }

 private:
  static constexpr size_t kMaxRank = 64;  // NumPy's own limit.

  void OpenNumpy();
  void OpenTensor(const char* name);

  nb::object array_;
  bool is_tensor_ = false;
  bool read_only_ = false;
  char* data_ = nullptr;
  Element element_ = Element::kF32;
  size_t element_bytes_ = 0;
  bool plain_ = false;   // Whether an element's bits are its value.
  bool usable_ = false;  // And it is aligned too.
  uintptr_t low_ = 0;
  uintptr_t high_ = 0;
  size_t rank_ = 0;
  std::array<int64_t, kMaxRank> shape_;
  std::array<int64_t, kMaxRank> strides_;  // In bytes.
};

// A new dense array with the shape and dtype of `like`, or None unless that is a plain NumPy array
// in this machine's byte order. It takes a third of the time of numpy.empty.
nb::object EmptyLike(nb::handle like);

// Looks up what ArrayView needs of NumPy. Call it once, on import.
void ImportNumpy();

}  // namespace fusenorm::python

#endif  // FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_ARRAY_VIEW_H_
