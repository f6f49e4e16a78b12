// The kernels of every format in the list.

#include "simd/formats/all-inl.h"
#include "simd/product/code_panel-inl.h"
#include "simd/product/code_stream-inl.h"

#if HWY_TARGET == HWY_AVX2 && !defined(FUSENORM_AVX_VNNI)
#include "simd/product/short_panel-inl.h"
#endif

FUSENORM_BEGIN_TARGET
namespace {

template <class Decoder, fusenorm_type kListed>
struct Listed : Decoder {
  static constexpr fusenorm_type kType = kListed;
  static_assert(InfoOf(kType).values == Decoder::kCoding.block);
};

template <class Format, size_t kSpan>
constexpr Tiles TilesOf() {
#if HWY_TARGET == HWY_AVX2 && !defined(FUSENORM_AVX_VNNI)
  if constexpr (IsForShortTiles<Format::kCoding>())
    return kShortTiles<Format, kSpan>;
  else
#endif
    return kCodeTiles<Format, kSpan>;
}

template <class Format, size_t kSpan>
constexpr ProductKernel KernelOf() {
  constexpr Coding kGiven = Format::kCoding;
  ProductKernel kernel{.name = FUSENORM_TARGET_NAME,
                       .input_type = kSpan == kChunk ? FUSENORM_Q8_0 : FUSENORM_Q8_K,
                       .for_long_rows = {},
                       .for_short_rows = {},
                       .lanes = kLanes,
                       .panel_rows = kTileVectors * kLanes,
                       .tiles = TilesOf<Format, kSpan>()};
  if constexpr (kStreamedRows<kGiven> != 0 && kSpan == kGiven.block) {
    kernel.for_short_rows = {kStreamedRows<kGiven>, kCodePreparer<kGiven, kSpan, 1>,
                             StreamSingleFile<Format>};
#if HWY_TARGET == HWY_AVX3
    kernel.for_long_rows = {kAbreastRows, kCodePreparer<kGiven, kSpan, 4>, StreamAbreast<Format>};
#endif
  }
  return kernel;
}

// Each lane takes a quant block of its own, and its values are read off the panel.
template <class Format>
void WidenCodes(const void* quant_blocks, size_t count, float* to) {
  constexpr Coding kCoding = PanelCodingOf(Format::kCoding);
  constexpr size_t kBytes = InfoOf(Format::kType).bytes;
  for (size_t first = 0; first < count / kCoding.block; first += kLanes) {
    const size_t blocks = std::min(kLanes, count / kCoding.block - first);
    std::byte padded[kLanes * kBytes] = {};
    std::memcpy(padded, static_cast<const std::byte*>(quant_blocks) + first * kBytes,
                blocks * kBytes);
    PanelVector<kCoding> vector;
    Fetch nothing{reinterpret_cast<uintptr_t>(padded), 0};
    DecodeCodes<Format>({padded, kBytes, kCoding.block}, reinterpret_cast<std::byte*>(&vector),
                        nothing);
    for (size_t i = 0; i < kCoding.block; ++i) {
      HWY_ALIGN float lanes[kLanes];
      hn::Store(vector.Value(i), df, lanes);
      for (size_t b = 0; b < blocks; ++b) to[(first + b) * kCoding.block + i] = lanes[b];
    }
  }
}

template <class Format>
constexpr FormatKernel kFormatKernel = {KernelOf<Format, Format::kCoding.block>(),
                                        KernelOf<Format, kChunk>(), WidenCodes<Format>};

const FormatKernel& FormatKernelOf(fusenorm_type format) {
  switch (format) {
#define FUSENORM_KERNEL_CASE(NAME, ...) \
  case FUSENORM_##NAME:                 \
    return kFormatKernel<Listed<NAME, FUSENORM_##NAME>>;
    FUSENORM_FOR_EACH_FORMAT(FUSENORM_KERNEL_CASE)
    case FUSENORM_F32:
    case FUSENORM_F16:
    case FUSENORM_BF16:
    case FUSENORM_I8:
    case FUSENORM_Q8_K:
      break;
  }
  __builtin_unreachable();
}

}  // namespace

const FormatKernels kFormatKernels = {FormatKernelOf};

FUSENORM_END_TARGET
