// The one set of output hashes that AVX2, AVX-512 and NEON must all give. Each covers the outputs
// of the random calls drawn from a seed, every one of which the reference has just checked.
//
// A deliberate change to the arithmetic or to the draws changes them; the failure prints the new
// one. No call may have two draws among its arguments, since compilers differ in their order.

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

inline constexpr Golden kProductHash = {5, 0x7037B539BC54C69F};
// The seed is the type.
inline constexpr Golden kWeightTypeHashes[] = {
    {FUSENORM_F32, 0x9C08740C68DF2C23},     {FUSENORM_F16, 0x5AAC64A32DD70F92},
    {FUSENORM_BF16, 0x7144CD93470060D5},    {FUSENORM_Q8_0, 0x10D20B97ECA091A6},
    {FUSENORM_Q4_0, 0x7DA54C079F771C1C},    {FUSENORM_Q5_0, 0x962CEC991449D70D},
    {FUSENORM_Q4_K, 0x1D302BB0F9E6DFE6},    {FUSENORM_Q5_K, 0xC4AD04B6A706C65E},
    {FUSENORM_Q6_K, 0x7C5CD894829F8868},    {FUSENORM_Q4_1, 0x4027403613150145},
    {FUSENORM_Q5_1, 0xBC628A5B96E9114B},    {FUSENORM_IQ4_NL, 0x1482BB57DC69FC62},
    {FUSENORM_MXFP4, 0xA05858FC64C2FDEB},   {FUSENORM_Q2_K, 0x6D764A78CA331B00},
    {FUSENORM_Q3_K, 0xF93346BD0309AC18},    {FUSENORM_IQ4_XS, 0x036CF8365F9ECC86},
    {FUSENORM_IQ3_XXS, 0x1A7FF89B9631E1D0}, {FUSENORM_IQ3_S, 0xD5D7FC44EC5BEB3C},
    {FUSENORM_IQ2_XXS, 0xEEDF579EA81C6939}, {FUSENORM_IQ2_XS, 0x4D77FC1FB67C8214},
    {FUSENORM_IQ2_S, 0x377347B7327A9FF6},   {FUSENORM_TQ1_0, 0xDFD682E5100AB553},
    {FUSENORM_TQ2_0, 0x738F1C90C758A81B},
};
inline constexpr Golden kAttentionHash = {6, 0xC8D4A2FA382D8F0C};
inline constexpr Golden kModernAttentionHash = {13, 0x9127A862FD273051};
inline constexpr Golden kFewQueriesHash = {14, 0x894F2AC8CD74CFD2};
inline constexpr Golden kFewOnQ8Hash = {18, 0xEF645025D55C38F6};  // On x86-64.
inline constexpr Golden kShortsHash = {15, 0x58EDA28074B18164};   // On x86-64, and with i8mm.

inline constexpr Golden kConvolutionHash = {16, 0x1FA6DE81F95AB401};
inline constexpr Golden kDeltaNetHash = {17, 0x124A0E3C5A1550B3};
// Whole models, in float32 and then in Q8_0. Their seeds draw the tokens.
inline constexpr Golden kFamiliesHash = {7, 0x9868A038D8B8B714};
inline constexpr Golden kBlocksHashes[] = {{8, 0x7F26E3E9CAB1E8BE}, {9, 0xF587B9B094CBA8DB}};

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
