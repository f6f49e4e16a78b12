// The plug-in beside another device, and on threads that the host has placed.

#include <ggml-backend-impl.h>
#include <sched.h>

#include "tests/runtime/hosts/llama/host.h"

namespace fusenorm::test {
namespace {

// As a GPU does, it asks for the products of many rows with the host's weights. It runs them on
// stock ggml.
class MockGpu {
 public:
  MockGpu() {
    device_.iface.get_name = [](ggml_backend_dev_t) { return "mock"; };
    device_.iface.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    device_.iface.get_buffer_type = [](ggml_backend_dev_t self) {
      return &static_cast<MockGpu*>(self->context)->memory_;
    };
    device_.iface.supports_buft = [](ggml_backend_dev_t self, ggml_backend_buffer_type_t type) {
      return type == ggml_backend_dev_buffer_type(self);
    };
    device_.iface.supports_op = [](ggml_backend_dev_t, const ggml_tensor* op) {
      return op->op == GGML_OP_MUL_MAT;
    };
    device_.iface.offload_op = [](ggml_backend_dev_t, const ggml_tensor* op) {
      return op->ne[1] >= 32;
    };
    device_.context = backend_.context = this;
    backend_.device = &device_;
    backend_.iface.get_name = [](ggml_backend_t) { return "mock"; };
    backend_.iface.graph_compute = [](ggml_backend_t self, ggml_cgraph* graph) {
      auto& gpu = *static_cast<MockGpu*>(self->context);
      for (int i = 0; i < ggml_graph_n_nodes(graph); ++i)
        gpu.products_ += ggml_graph_node(graph, i)->op == GGML_OP_MUL_MAT ? 1 : 0;
      return ggml_backend_graph_compute(gpu.stock_.get(), graph);
    };
  }

  ggml_backend_t backend() { return &backend_; }
  int products() const { return products_; }

 private:
  ggml_backend_buffer_type memory_ = *ggml_backend_cpu_buffer_type();
  ggml_backend_device device_{};
  ggml_backend backend_{};
  ggml_backend_ptr stock_{ggml_backend_cpu_init()};
  int products_ = 0;
};

TEST(Plugin, AGpuGetsWhatItWouldWithoutIt) {
  for (const int64_t rows : {2, 40}) {
    Floats results[2];
    for (const bool plugged : {false, true}) {
      MockGpu gpu;
      Host host(plugged, 2, gpu.backend());
      ggml_context* ctx = host.ctx();
      ggml_tensor* x = host.Leaf(GGML_TYPE_F32, 256, rows);
      for (int layer = 0; layer < 2; ++layer) {
        ggml_tensor* normed =
            ggml_mul(ctx, ggml_rms_norm(ctx, x, 1e-5f), host.Leaf(GGML_TYPE_F32, 256, 1));
        x = ggml_add(ctx, x, ggml_mul_mat(ctx, host.Leaf(GGML_TYPE_Q8_0, 256, 256, 0.1f), normed));
      }
      results[plugged ? 1 : 0] = host.Run({ggml_norm(ctx, x, 1e-5f)})[0];
      EXPECT_EQ(gpu.products(), rows >= 32 ? 4 : 0);  // Each runs twice.
    }
    EXPECT_LT(RelativeError(results[1], results[0]), 0.005);
    EXPECT_NE(results[1], results[0]) << "the CPU's share is ours";
  }
}

// The check llama-builds runs it on a ggml that reads its nodes from a made-up folder.
TEST(Plugin, NumaKeepsEachThreadOnItsNode) {
  ggml_numa_init(GGML_NUMA_STRATEGY_DISTRIBUTE);
  if (!ggml_is_numa()) GTEST_SKIP() << "this machine has one node";
  cpu_set_t seen[2][2];
  for (const bool plugged : {false, true}) {
    Host host(plugged);
    ggml_tensor* x =
        ggml_sqr(host.ctx(), ggml_rms_norm(host.ctx(), host.Leaf(GGML_TYPE_F32, 64, 1), 0));
    const auto look = [](ggml_tensor*, const ggml_tensor*, int thread, int, void* sets) {
      sched_getaffinity(0, sizeof(cpu_set_t), static_cast<cpu_set_t*>(sets) + thread);
    };
    host.Run({ggml_map_custom1(host.ctx(), x, look, GGML_N_TASKS_MAX, seen[plugged ? 1 : 0])});
  }
  EXPECT_FALSE(CPU_EQUAL(&seen[0][0], &seen[0][1]));
  for (const size_t thread : {0, 1}) EXPECT_TRUE(CPU_EQUAL(&seen[1][thread], &seen[0][thread]));
}

}  // namespace
}  // namespace fusenorm::test
