// The benchmark's check of answers must be able to fail, in every kind of case.

#include "bench/norms/harness/answer_check.h"

#include <gtest/gtest.h>

#include "bench/norms/harness/bench_case.h"
#include "bench/norms/harness/workload.h"
#include "fusenorm/fusenorm.h"

namespace fusenorm::bench {
namespace {

bool IsRight(const Workload& work) { return AnswerError(work) <= Tolerance(work); }

bool IsRightAfter(Workload& work, const fusenorm_args& args, const fusenorm_channel_args& image) {
  work.SpoilOutputs();
  const fusenorm_status status =
      work.spec.is_image() ? fusenorm_run_channels(&image, nullptr) : fusenorm_run(&args, nullptr);
  EXPECT_EQ(status, FUSENORM_OK) << fusenorm_last_error();
  return IsRight(work);
}

TEST(AnswerCheck, AcceptsTheAnswerAndRejectsAnUnwrittenOrUnweightedOne) {
  for (Case spec : AllCases()) {
    if (spec.topic != "fusion" && spec.topic != "odd" && !spec.is_image()) continue;
    SCOPED_TRACE(spec.Name());
    if (spec.is_image()) {
      spec.image.side = 4;
      spec.cols = spec.image.spatial();
    } else {
      spec.rows = 2;
    }
    Workload work(spec);
    EXPECT_TRUE(IsRightAfter(work, work.args, work.image_args));
    work.SpoilOutputs();
    EXPECT_FALSE(IsRight(work));

    fusenorm_args args = work.args;
    fusenorm_channel_args image = work.image_args;
    args.weight = image.weight = {};
    EXPECT_FALSE(IsRightAfter(work, args, image));
  }
}

TEST(AnswerCheck, RejectsAWrongLastElementOfTheSum) {
  Workload work({.topic = "rows", .add = true, .rows = 100, .cols = 8});
  ASSERT_TRUE(IsRightAfter(work, work.args, work.image_args));
  static_cast<float*>(work.sum)[799] += 0.01f;
  EXPECT_FALSE(IsRight(work));
}

}  // namespace
}  // namespace fusenorm::bench
