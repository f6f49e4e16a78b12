// Lists and names the cases.

#include "bench/norms/harness/bench_case.h"

#include <initializer_list>
#include <sstream>

#include "simd/base/types.h"

namespace fusenorm::bench {
namespace {

struct Shape {
  size_t rows;
  size_t cols;
};

constexpr Op kRowOps[] = {Op::kLayerNorm, Op::kRmsNorm};

void AddShapes(std::vector<Case>& cases, Case base, std::initializer_list<Shape> shapes) {
  for (const Shape shape : shapes) {
    base.rows = shape.rows;
    base.cols = shape.cols;
    cases.push_back(base);
  }
}

void AddRowNorms(std::vector<Case>& cases, const char* topic, std::initializer_list<Shape> shapes) {
  for (const fusenorm_type type : {FUSENORM_F32, FUSENORM_BF16, FUSENORM_F16}) {
    for (const bool add : {false, true}) {
      for (const Op op : kRowOps) {
        AddShapes(cases, {.topic = topic, .op = op, .add = add, .type = type}, shapes);
      }
    }
  }
}

void AddChannelNorms(std::vector<Case>& cases) {
  for (const Op op : {Op::kGroupNorm, Op::kInstanceNorm, Op::kBatchNorm, Op::kRunningBatchNorm}) {
    for (Image image : {Image{1, 320, 64, 32}, Image{1, 128, 256, 32}, Image{8, 64, 56, 8}}) {
      if (op != Op::kGroupNorm) image.groups = image.channels;
      for (const bool channels_last : {false, true}) {
        image.channels_last = channels_last;
        AddShapes(cases, {.topic = "channels", .op = op, .image = image},
                  {{image.batch * image.channels, image.spatial()}});
      }
    }
  }
}

void AddFusions(std::vector<Case>& cases) {
  const auto fusion = [&](Op op, bool add, Option option, fusenorm_type type = FUSENORM_F32) {
    AddShapes(cases, {.topic = "fusion", .op = op, .add = add, .option = option, .type = type},
              {{256, 4096}});
  };
  fusion(Op::kRmsNorm, true, Option::kNone);
  fusion(Op::kLayerNorm, true, Option::kXBias);
  fusion(Op::kRmsNorm, true, Option::kXScale);
  for (const Option option : {Option::kWeightOffset, Option::kHeads, Option::kGateAfter,
                              Option::kGateBefore, Option::kToBf16}) {
    fusion(Op::kRmsNorm, false, option);
  }
  fusion(Op::kRmsNorm, false, Option::kRoundNormalized, FUSENORM_BF16);
  fusion(Op::kRmsNorm, true, Option::kUnroundedSum, FUSENORM_BF16);
  fusion(Op::kLayerNorm, false, Option::kStatistics);
  for (const Option option : {Option::kInt8, Option::kInt8Fixed, Option::kQ8_0, Option::kQ8_K}) {
    for (const Op op : kRowOps) fusion(op, false, option);
  }
}

void AddBlockFusions(std::vector<Case>& cases) {
  const auto fusion = [&](Op op, Option option) {
    AddShapes(
        cases,
        {.topic = "block_fusion", .op = op, .add = option == Option::kXNorm, .option = option},
        {{256, 4096}, {2048, 4096}, {32, 2048}});
  };
  for (const Option option :
       {Option::kRope, Option::kRopeInterleaved, Option::kXNorm, Option::kAdaLn, Option::kL2}) {
    fusion(Op::kRmsNorm, option);
  }
  fusion(Op::kLayerNorm, Option::kAdaLn);
}

void AddSweeps(std::vector<Case>& cases) {
  for (const bool asleep : {false, true}) {
    for (size_t rows = 2; rows <= 4096; rows *= 2) {
      for (const Option option : {Option::kNone, Option::kAlwaysSplit}) {
        AddShapes(cases,
                  {.topic = asleep ? "sweep_asleep" : "sweep",
                   .option = option,
                   .idle_seconds = asleep ? 0.003 : 0},
                  {{rows, 768}});
      }
    }
  }
}

}  // namespace

std::string Case::Name() const {
  constexpr const char* kOps[] = {"layer_norm",    "rms_norm",   "group_norm",
                                  "instance_norm", "batch_norm", "running_batch_norm"};
  constexpr const char* kOptions[] = {"",
                                      ".x_bias",
                                      ".x_scale",
                                      ".weight_offset",
                                      ".heads",
                                      ".gate_after",
                                      ".gate_before",
                                      ".to_bf16",
                                      ".round_normalized",
                                      ".unrounded_sum",
                                      ".statistics",
                                      ".rope",
                                      ".rope_interleaved",
                                      ".x_norm",
                                      ".ada_ln",
                                      ".l2",
                                      ".int8",
                                      ".int8_fixed",
                                      ".q8_0",
                                      ".q8_k",
                                      ".always_split"};
  std::ostringstream name;
  name << topic << (add ? "/add_" : "/") << kOps[static_cast<int>(op)]
       << kOptions[static_cast<int>(option)] << '/' << InfoOf(type).name << '/';
  if (is_image()) {
    name << image.batch << 'x' << image.channels << 'x' << image.side << 'x' << image.side
         << (image.channels_last ? "-nhwc" : "-nchw");
  } else {
    name << rows << 'x' << cols;
  }
  return name.str();
}

std::vector<Case> AllCases() {
  std::vector<Case> cases;
  AddRowNorms(cases, "rows",
              {{1, 64},
               {1, 100},
               {1, 256},
               {1, 576},
               {1, 768},
               {1, 1536},
               {1, 2560},
               {1, 4096},
               {1, 5120},
               {1, 8192},
               {512, 128},
               {16, 3072},
               {128, 768},
               {256, 576},
               {96, 1536},
               {32, 5120},
               {256, 4096},
               {512, 2560},
               {8192, 4096}});
  AddChannelNorms(cases);
  AddRowNorms(cases, "odd", {{128, 781}});
  // Long enough for OpenMP's workers to stop spinning too.
  AddShapes(cases, {.topic = "asleep", .idle_seconds = 0.02}, {{128, 768}, {256, 4096}});
  AddShapes(cases, {.topic = "large_mean", .mean = 1e4f}, {{128, 768}, {256, 4096}});
  AddFusions(cases);
  AddBlockFusions(cases);
  AddSweeps(cases);
  for (const Op op : kRowOps) {
    AddShapes(cases, {.topic = "scale", .op = op}, {{8192, 4096}, {81920, 4096}});
  }
  return cases;
}

}  // namespace fusenorm::bench
