// Measures read bandwidth for each line of its input. Usage: bandwidth_worker THREADS

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace {

constexpr size_t kBytes = size_t{1} << 30;  // Well past any cache.
using Vector = uint64_t __attribute__((vector_size(32)));

// Reads kStreams places at once, which some prefetchers need to reach their limit.
template <size_t kStreams>
uint64_t Sum(const Vector* data, size_t count) {
  const size_t length = count / kStreams;
  Vector sums[kStreams] = {};
  for (size_t i = 0; i + 1 < length; i += 2) {
    for (size_t s = 0; s < kStreams; ++s)
      sums[s] += data[s * length + i] + data[s * length + i + 1];
  }
  for (size_t s = 1; s < kStreams; ++s) sums[0] += sums[s];
  return sums[0][0] + sums[0][1] + sums[0][2] + sums[0][3];
}

double BytesPerSecond(uint64_t (*sum)(const Vector*, size_t), const Vector* data, size_t threads) {
  static std::atomic<uint64_t> sink;
  const size_t share = kBytes / sizeof(Vector) / threads;
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> others;
    for (size_t t = 1; t < threads; ++t) {
      others.emplace_back([=] { sink += sum(data + t * share, share); });
    }
    sink += sum(data, share);
  }
  return kBytes / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc == 2 ? std::atoi(argv[1]) : 0;
  auto* data = static_cast<Vector*>(std::aligned_alloc(size_t{2} << 20, kBytes));
  if (threads < 1 || data == nullptr) {
    std::fputs("bandwidth_worker needs a thread count and 1 GiB of memory\n", stderr);
    std::free(data);
    return 1;
  }
  madvise(data, kBytes, MADV_HUGEPAGE);
  std::memset(data, 1, kBytes);
  for (char line[256]; std::fgets(line, sizeof(line), stdin) != nullptr;) {
    double best = 0;
    for (const auto sum : {Sum<1>, Sum<2>, Sum<4>, Sum<8>}) {
      best = std::max(best, BytesPerSecond(sum, data, threads));
    }
    std::printf("{\"bytes_per_second\": %g}\n", best);
    std::fflush(stdout);
  }
  std::free(data);
  return 0;
}
