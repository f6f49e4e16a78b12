// The kernels inside someone else's process: through a foreign function interface, in a library
// that is unloaded, and on a small stack.

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <pthread.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "fusenorm/fusenorm.hpp"
#include "fusenorm/model.hpp"
#include "fusenorm/recurrent.hpp"
#include "tests/support/attention_problem.h"
#include "tests/support/channel_problem.h"
#include "tests/support/product_problem.h"
#include "tests/support/thread_pools.h"

namespace fusenorm::test {
namespace {

TEST(ZeroedStruct, NeedsOnlyItsSizeShapeAndBuffers) {
  std::vector<float> x = {1, 2, 3, 4};
  fusenorm_args args{};
  args.size = sizeof(args);
  args.kind = FUSENORM_RMS_NORM;
  args.rows = 1;
  args.cols = 4;
  args.x.data = args.y.data = x.data();
  ASSERT_EQ(fusenorm_run(&args, nullptr), FUSENORM_OK);
  EXPECT_THAT(x, testing::Pointwise(testing::FloatNear(1e-6),
                                    {0.3651484, 0.7302967, 1.0954451, 1.4605935}));
}

template <class Function>
Function* Find(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

TEST(Plugin, RunsFromItsExportedInitAndThenUnloads) {
  void* library = dlopen(FUSENORM_PLUGIN, RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(library, nullptr) << dlerror();
  auto* init = Find<decltype(fusenorm_args_init)>(library, "fusenorm_args_init");
  auto* run = Find<decltype(fusenorm_run)>(library, "fusenorm_run");
  ASSERT_NE(init, nullptr);
  ASSERT_NE(Find<void()>(library, "fusenorm_channel_args_init"), nullptr);
  std::vector<float> x(45, -3);
  fusenorm_args args = init(FUSENORM_RMS_NORM, 1, x.size(), 0);
  EXPECT_EQ(run(&args, nullptr), FUSENORM_INVALID_ARGUMENT);
  args.x.data = args.y.data = x.data();
  EXPECT_EQ(run(&args, nullptr), FUSENORM_OK);
  EXPECT_THAT(x, testing::Each(testing::FloatEq(-1)));
  ASSERT_EQ(dlclose(library), 0);
#ifdef __GLIBC__  // musl unloads nothing, and macOS nothing that has thread-local data.
  EXPECT_EQ(dlopen(FUSENORM_PLUGIN, RTLD_NOW | RTLD_NOLOAD), nullptr);
#endif
}

// Runs `body` on a thread whose stack has been filled, and sees how far below its frame that
// changed.
size_t StackUsedBy(const std::function<void()>& body) {
  constexpr uint8_t kUnused = 0xA5;
  const GuardedBuffer stack(1 << 20, /*at_start=*/true);
  std::fill_n(stack.data(), 1 << 20, kUnused);
  struct Call {
    const std::function<void()>& body;
    const uint8_t* frame;
  } call{body, nullptr};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack.data(), 1 << 20);
  pthread_t thread;
  const auto run = [](void* erased) -> void* {
    static_cast<Call*>(erased)->frame = static_cast<uint8_t*>(__builtin_frame_address(0));
    static_cast<Call*>(erased)->body();
    return nullptr;
  };
  EXPECT_EQ(pthread_create(&thread, &attributes, run, &call), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  return call.frame - std::find_if(stack.data(), stack.data() + (1 << 20),
                                   [](uint8_t b) { return b != kUnused; });
}

TEST(Stack, NoCallUsesMoreThanTheHeaderSays) {
  if (!FUSENORM_PLAIN_BUILD) GTEST_SKIP() << "sanitizers have larger frames";
  EagerPool eager(5);
  Seeded random(1);
  size_t rows = 0;
  size_t channels = 0;
  for (int i = 0; i < 300; ++i) {
    fusenorm_pool* pool = i % 2 == 0 ? &eager : nullptr;
    Solve(i % 3 == 0 ? RandomBlockFusion(random) : RandomProblem(random),
          {.run = [&](const fusenorm_args& args) {
            rows = std::max(rows, StackUsedBy([&] { fusenorm_run(&args, pool); }));
            return FUSENORM_OK;
          }});
    Solve(RandomChannelProblem(random), {}, [&](const fusenorm_channel_args& args) {
      channels = std::max(channels, StackUsedBy([&] { fusenorm_run_channels(&args, pool); }));
      return FUSENORM_OK;
    });
  }
  size_t product = 0;
  size_t attention = 0;
  for (int i = 0; i < 40; ++i) {
    const ProductShape shape = RandomProductShape(random);
    ProductProblem(random, shape)
        .Solve(random, shape.outputs % 32 == 0 ? FUSENORM_Q8_0 : FUSENORM_F16,
               [&](const auto& args) {
                 product =
                     std::max(product, StackUsedBy([&] { fusenorm_run_product(&args, &eager); }));
                 const std::vector<int32_t> ids(args.rows);
                 fusenorm_product_args routed = args;
                 routed.ids = ids.data(), routed.used = routed.experts = 1;
                 product = std::max(product, StackUsedBy([&] { fusenorm::Run(routed, &eager); }));
               });
    AttentionProblem problem = RandomModernProblem(random, /*narrow=*/i % 4 != 0);
    if (i % 3 == 0) problem.q.values[0] = 1e4f;  // Which takes narrow attention to floats.
    problem.Solve(random, FUSENORM_F16, [&](const auto& args) {
      attention = std::max(attention, StackUsedBy([&] {
                             fusenorm_run_attention(&args, i % 2 == 0 ? &eager : nullptr);
                           }));
    });
  }
  std::vector<float> x(1 << 20, 1);
  const size_t long_row = StackUsedBy([&] { RmsNorm(x, x.size(), {}, x, 0, &eager); });

  fusenorm_convolution_args convolution = fusenorm_convolution_args_init(1, 64, 4);
  fusenorm_delta_net_args net = fusenorm_delta_net_args_init(1, 2, 32);
  convolution.x = net.q = net.k = net.v = net.decay = net.beta =
      Input(convolution.weights = x.data());
  convolution.y = net.y = Output(&x[1024]);
  const size_t recurrent =
      StackUsedBy([&] { fusenorm::Run(convolution, &eager), fusenorm::Run(net, &eager); });

  const Model model = Model::Load(FUSENORM_FIXTURES "/gemma3");
  Session session(model, &eager);
  const size_t step = StackUsedBy([&] { session.Forward(std::vector<int32_t>(19, 1)); });

  std::printf(
      "stack bytes: rows %zu, a long row %zu, channels %zu, product %zu, attention %zu, recurrent "
      "%zu, a model's "
      "step %zu\n",
      rows, long_row, channels, product, attention, recurrent, step);
  for (const size_t used : {rows, long_row, channels, product, attention, recurrent, step}) {
    EXPECT_GT(used, 4096u);
    EXPECT_LE(used, size_t{FUSENORM_STACK_BYTES});
  }
}

}  // namespace
}  // namespace fusenorm::test
