// What a format's decoder gives, which is all that a product knows of the format.
//
// A decoder is `Decode(const RowLanes& block, Sink& sink)`. Each lane has a quant block of
// its own, so every value below is a vector over those. It calls
//
//   sink.Chunk(c, codes, scale)   for each chunk c of the quant block, in any order. codes(q) is
//   the
//                                 chunk's quad q: four codes, a byte each, asked for once and in
//                                 order. scale(h) is that of its half h, as an int32, and is left
//                                 out if the format has none.
//   sink.End(unit, minimum_unit, minimums)   last. minimums(p) has those of groups 2p and 2p + 1,
//                                 in 16 bits each. Without minimums it is End(unit).
//
// A value is then unit * scale * (code - offset) - minimum_unit * minimum.

#ifndef FUSENORM_SIMD_FORMATS_CODING_H_
#define FUSENORM_SIMD_FORMATS_CODING_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "simd/base/chunk.h"

namespace fusenorm::simd {

inline constexpr size_t kQuads = kChunk / 4;  // In a chunk.

struct Coding {
  size_t block;   // Values in a quant block: 32 or 256.
  int most_code;  // The least is 0.
  int offset = 0;

  size_t scale_group = 0;  // Values that share a scale: 16 or 32, or 0 if there are no scales.
  int least_scale = 0;
  int most_scale = 0;

  size_t minimum_group = 0;  // Likewise.

  // Values whose products are summed before anything else is done with them.
  constexpr size_t group() const { return scale_group != 0 ? scale_group : kChunk; }
};

// What each of 16 codes stands for.
using Levels = std::array<int8_t, 16>;

// A codebook whose entries are four or eight magnitudes each. The nibbles of an entry, from the
// lowest, have the indices of its magnitudes 0, 2, 1 and 3. Where it has eight, each takes two
// bits, and magnitudes 4, 6, 5 and 7 take the nibbles' upper halves.
template <size_t kEntries>
struct Grid {
  alignas(64) uint16_t entries[kEntries];
  std::array<int8_t, 8> magnitudes;  // In order of size.
};

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_FORMATS_CODING_H_
