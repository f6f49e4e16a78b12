#include "tests/support/guarded_rows.h"

#include <cstring>

namespace fusenorm::test {

GuardedRows::GuardedRows(Seeded& random, fusenorm_type type, size_t rows, const Bytes& dense)
    : type_(type),
      rows_(rows),
      row_bytes_(dense.size() / rows),
      gap_(random.Pick<size_t>({0, 4, 68})) {
  const size_t bytes = rows * stride() - gap_;
  buffer_ = std::make_unique<GuardedBuffer>(bytes, random.OneIn(3));
  std::memset(buffer_->data(), kUnwritten, bytes);
  for (size_t r = 0; r < rows; ++r) {
    std::memcpy(buffer_->data() + r * stride(), &dense[r * row_bytes_], row_bytes_);
  }
}

Bytes GuardedRows::Dense() const {
  Bytes dense;
  for (size_t r = 0; r < rows_; ++r) {
    const uint8_t* row = buffer_->data() + r * stride();
    dense.insert(dense.end(), row, row + row_bytes_);
    const size_t gap = r + 1 < rows_ ? gap_ : 0;
    EXPECT_EQ(Bytes(row + row_bytes_, row + row_bytes_ + gap), Bytes(gap, kUnwritten)) << r;
  }
  return dense;
}

}  // namespace fusenorm::test
