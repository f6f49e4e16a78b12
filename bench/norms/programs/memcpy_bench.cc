// The yardstick: memcpy of the bytes that the norm reads into those that it writes.

#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "bench/norms/harness/bench_program.h"
#include "bench/norms/programs/plain_code.h"

#ifdef __GLIBC__
#include <gnu/libc-version.h>
#endif

namespace fusenorm::bench {
namespace {

void Copy(void* to, const void* from, size_t begin, size_t end) {
  std::memcpy(static_cast<char*>(to) + begin, static_cast<const char*>(from) + begin, end - begin);
}

std::vector<Way> Ways(Workload& work, int threads) {
  const size_t row_bytes = RowBytes(work.spec.type, work.spec.cols);
  const auto copy = [&work, row_bytes](size_t begin, size_t end) {
    Copy(work.y, work.x, begin * row_bytes, end * row_bytes);
    if (work.sum != nullptr) Copy(work.sum, work.residual, begin * row_bytes, end * row_bytes);
  };
  return {{"memcpy", [=, rows = work.spec.rows] { return OverRows(rows, threads, copy); }}};
}

double CopyError(const Workload& work) {
  const size_t size = work.spec.rows * RowBytes(work.spec.type, work.spec.cols);
  const bool same = std::memcmp(work.y, work.x, size) == 0 &&
                    (work.sum == nullptr || std::memcmp(work.sum, work.residual, size) == 0);
  return same ? 0 : 1;
}

std::string Version() {
#ifdef __GLIBC__
  return std::string("glibc ") + gnu_get_libc_version();
#else
  return "the C library";
#endif
}

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  const auto enters = [](const Case& spec) {
    return IsPlainRowOrImageCase(spec) || std::string_view(spec.topic) == "scale";
  };
  return NormMain(argc, argv,
                  {.version = Version, .enters = enters, .ways = Ways, .error = CopyError});
}
