// The one set of output hashes that AVX2, AVX-512 and NEON must all give. Each covers the outputs
// of the random calls drawn from a seed, every one of which the reference has just checked.
//
// A deliberate change to the arithmetic or to the draws changes them; the failure prints the new
// one.

#ifndef FUSENORM_TESTS_SUPPORT_GOLDEN_HASHES_H_
#define FUSENORM_TESTS_SUPPORT_GOLDEN_HASHES_H_

#include <gtest/gtest.h>

#include <cstdint>
#include <cstdio>

#include "fusenorm/fusenorm.hpp"

namespace fusenorm::test {

struct Golden {
  uint64_t seed;
  uint64_t hash;
};

inline constexpr Golden kNormHashes[] = {
    {1, 0x89E25D5D67814278},
    {2, 0x57857C105153A31D},
    {3, 0x3999C486E934491D},
};

inline constexpr Golden kBlockFusionHash = {10, 0x928D9FB77BE654F1};
inline constexpr Golden kRopeHash = {11, 0x8CF88DADFC371055};
inline constexpr Golden kBackwardHash = {12, 0x7ACB22628535F5C0};

inline constexpr Golden kChannelHash = {4, 0x23AA0E4B65B88530};

inline constexpr Golden kProductHash = {5, 0x58A94C9947C63B28};
// The seed is the type.
inline constexpr Golden kWeightTypeHashes[] = {
    {FUSENORM_F32, 0x8F5D0E8CA9A0B704},  {FUSENORM_F16, 0xCDFF0C801786CD5B},
    {FUSENORM_BF16, 0xF992BA9C9565D82},  {FUSENORM_Q8_0, 0x10D20B97ECA091A6},
    {FUSENORM_Q4_0, 0x7DA54C079F771C1C}, {FUSENORM_Q5_0, 0x962CEC991449D70D},
    {FUSENORM_Q4_K, 0xC9714AA609E38581}, {FUSENORM_Q5_K, 0x85D60EAE9DF78F04},
    {FUSENORM_Q6_K, 0xB96578B274D73D78},
};
inline constexpr Golden kAttentionHash = {6, 0xC8D4A2FA382D8F0C};

// Whole models, in float32 and then in Q8_0. Their seeds draw the tokens.
inline constexpr Golden kFamiliesHash = {7, 0x8033666E7087FAAD};
inline constexpr Golden kBlocksHashes[] = {{8, 0x150D0982324FC29C}, {9, 0xF587B9B094CBA8DB}};

inline void ExpectGolden(const Golden& golden, uint64_t hash) {
  if (TargetName() == "baseline") {
    std::puts("hash skipped: the baseline has no FMA, and does not promise the same bits");
    return;
  }
  EXPECT_EQ(hash, golden.hash) << "{" << golden.seed << ", 0x" << std::hex << std::uppercase << hash
                               << "}";
}

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_GOLDEN_HASHES_H_
