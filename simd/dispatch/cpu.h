// Whether the CPU has the instructions that not every compiler can ask about.

#ifndef FUSENORM_SIMD_DISPATCH_CPU_H_
#define FUSENORM_SIMD_DISPATCH_CPU_H_

namespace fusenorm::simd {

bool HasInt8Dot();     // AVX-512's VNNI, or NEON's dotprod.
bool HasBf16Dot();     // AVX-512's.
bool HasAvxVnni();     // VNNI on AVX2's vectors.
bool HasInt8Matrix();  // NEON's i8mm, with dotprod.

}  // namespace fusenorm::simd

#endif  // FUSENORM_SIMD_DISPATCH_CPU_H_
