// The short convolution and the gated delta net, against float64 and between guard pages.

#include "fusenorm/recurrent.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>

#include "tests/support/golden_hashes.h"
#include "tests/support/guarded_rows.h"
#include "tests/support/refusal.h"
#include "tests/support/thread_pools.h"

namespace fusenorm::test {
namespace {

using Floats = std::vector<float>;

struct Rows {
  Rows(Seeded& random, size_t rows, size_t cols, fusenorm_type type, double mean = 0,
       double spread = 1)
      : cols(cols),
        values(Noise(random, type, rows * cols, mean, spread).values),
        memory(random, type, rows, Encode(type, values)) {}

  const float* operator[](size_t row) const { return &values[row * cols]; }
  fusenorm_input From(size_t row) const {
    return Input(static_cast<const char*>(memory.input().data) + row * memory.stride(),
                 memory.input().type, memory.stride());
  }

  size_t cols;
  Floats values;
  GuardedRows memory;
};

// y and then the state. With `cut`, each shard takes the tokens in pieces by itself, with the state
// in place.
template <class Args>
Floats Solve(Seeded& random, const std::function<Args(size_t)>& from, size_t tokens, size_t cols,
             const Floats& state, bool cut) {
  const GuardedRows y(random, FUSENORM_F32, tokens, cols),
      next(random, FUSENORM_F32, 1, Encode(FUSENORM_F32, cut ? state : Floats(state.size(), NAN)));
  const size_t shards = cut ? 1 + random.Below(9) : 1;
  for (size_t shard = 0; shard < shards; ++shard) {
    for (size_t done = 0; done < tokens;) {
      Args args = from(done);
      args.tokens = cut ? random.Below(tokens - done + 1) : tokens;
      args.y =
          Output(static_cast<char*>(y.output().data) + done * y.stride(), FUSENORM_F32, y.stride());
      args.next_state = static_cast<float*>(next.output().data);
      args.state = cut ? args.next_state : state.back() == 0 ? nullptr : state.data();
      EagerPool pool(3);
      cut ? RunShard(args, shard, shards) : Run(args, &pool);
      done += args.tokens;
    }
  }
  Floats all = Decode(FUSENORM_F32, y.Dense());
  for (const float value : Decode(FUSENORM_F32, next.Dense())) all.push_back(value);
  return all;
}

template <class Args>
uint64_t CheckedHash(Seeded& random, const std::function<Args(size_t)>& from, size_t tokens,
                     size_t cols, const Floats& state, const Doubles& expected, uint64_t hash) {
  const Floats found = Solve(random, from, tokens, cols, state, /*cut=*/false);
  double worst = 0, largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    largest = std::max(largest, std::abs(expected[i]));
    if (const double error = std::abs(found.at(i) - expected[i]); !(error <= worst))
      worst = std::isnan(error) ? INFINITY : error;
  }
  EXPECT_LE(worst, 2e-6 * largest);
  EXPECT_TRUE(found == Solve(random, from, tokens, cols, state, /*cut=*/true));
  return Hash(hash, Encode(FUSENORM_F32, found));
}

Floats RandomState(Seeded& random, size_t count) {
  return random.OneIn(4) ? Floats(count) : Noise(random, FUSENORM_F32, count).values;
}

TEST(Convolution, RandomCallsMatchFloat64HoweverTheyAreCut) {
  Seeded random(kConvolutionHash.seed);
  uint64_t hash = kEmptyHash;
  for (int trial = 0; trial < 30; ++trial) {
    SCOPED_TRACE(trial);
    const size_t tokens = 1 + random.Below(9),
                 channels = 8 + random.Below(trial % 5 == 0 ? 1700 : 90),
                 taps = trial % 2 == 0 ? 4 : 2 + random.Below(15);
    const fusenorm_type type = random.FloatType();
    const Rows x(random, tokens, channels, type), weights(random, 1, channels * taps, FUSENORM_F32),
        bias(random, 1, channels, type);
    const Floats state = RandomState(random, channels * (taps - 1));
    const bool silu = random.OneIn(2), biased = random.OneIn(2);
    Doubles expected((tokens + taps - 1) * channels);
    for (size_t c = 0; c < channels; ++c) {
      Doubles past(&state[c * (taps - 1)], &state[c * (taps - 1)] + taps - 1);
      for (size_t t = 0; t < tokens; ++t) {
        past.push_back(x[t][c]);
        double sum = biased ? bias[0][c] : 0;
        for (size_t i = 0; i < taps; ++i) sum += weights[0][c * taps + i] * past[t + i];
        expected[t * channels + c] = silu ? sum / (1 + std::exp(-sum)) : sum;
      }
      std::copy_n(&past[tokens], taps - 1, &expected[tokens * channels + c * (taps - 1)]);
    }
    const auto from = [&](size_t token) {
      fusenorm_convolution_args args = fusenorm_convolution_args_init(0, channels, taps);
      args.x = x.From(token);
      args.weights = static_cast<const float*>(weights.From(0).data);
      if (biased) args.bias = bias.From(0);
      args.silu = silu ? 1 : 0;
      return args;
    };
    hash = CheckedHash<fusenorm_convolution_args>(random, from, tokens, channels, state, expected,
                                                  hash);
  }
  ExpectGolden(kConvolutionHash, hash);
}

struct DeltaNet {
  DeltaNet(Seeded& random, const fusenorm_delta_net_args& shape, fusenorm_type type,
           double mean_decay)
      : shape(shape),
        q(random, shape.tokens, shape.key_heads * shape.key_dim, type),
        k(random, shape.tokens, q.cols, type, 0,
          shape.l2_eps > 0 ? 3 : 0.7 / std::sqrt(shape.key_dim)),
        v(random, shape.tokens, shape.heads * shape.value_dim, type),
        decay(random, shape.tokens, shape.heads, type, mean_decay, -mean_decay),
        beta(random, shape.tokens, shape.heads, type, 0.5, 0.15),
        state(RandomState(random, v.cols * shape.key_dim)) {}

  Doubles HeadOf(const Rows& rows, size_t token, size_t head) const {
    const float* first = rows[token] + head % shape.key_heads * shape.key_dim;
    Doubles values(first, first + shape.key_dim);
    double squares = shape.l2_eps;
    for (const double value : values) squares += value * value;
    for (double& value : values) value /= shape.l2_eps > 0 ? std::sqrt(squares) : 1;
    return values;
  }

  Doubles Expected() const {
    Doubles y, states(state.begin(), state.end());
    const size_t dim = shape.key_dim;
    for (size_t t = 0; t < shape.tokens; ++t) {
      for (size_t head = 0; head < shape.heads; ++head) {
        const Doubles query = HeadOf(q, t, head), key = HeadOf(k, t, head);
        const double kept = std::exp(double{decay[t][head]});
        for (size_t col = head * shape.value_dim; col < (head + 1) * shape.value_dim; ++col) {
          double *row = &states[col * dim], recalled = 0, result = 0;
          for (size_t i = 0; i < dim; ++i) recalled += (row[i] *= kept) * key[i];
          for (size_t i = 0; i < dim; ++i)
            result += (row[i] += beta[t][head] * (v[t][col] - recalled) * key[i]) * query[i];
          y.push_back(result / std::sqrt(dim));
        }
      }
    }
    y.insert(y.end(), states.begin(), states.end());
    return y;
  }

  uint64_t Check(Seeded& random, uint64_t hash) const {
    const auto from = [this](size_t t) {
      fusenorm_delta_net_args args = shape;
      args.q = q.From(t), args.k = k.From(t), args.v = v.From(t), args.decay = decay.From(t),
      args.beta = beta.From(t);
      return args;
    };
    return CheckedHash<fusenorm_delta_net_args>(random, from, shape.tokens, v.cols, state,
                                                Expected(), hash);
  }

  fusenorm_delta_net_args shape;
  Rows q, k, v, decay, beta;
  Floats state;
};

TEST(DeltaNet, RandomCallsMatchFloat64HoweverTheyAreCut) {
  Seeded random(kDeltaNetHash.seed);
  uint64_t hash = kEmptyHash;
  for (int trial = 0; trial < 24; ++trial) {
    SCOPED_TRACE(trial);
    const size_t key_dim = trial == 0 ? 512 : trial % 3 == 0 ? 64 : 4 + random.Below(70);
    fusenorm_delta_net_args shape =
        fusenorm_delta_net_args_init(1 + random.Below(7), 1 + trial % 4, key_dim);
    shape.key_heads = 1 + random.Below(shape.heads);
    shape.value_dim = trial % 2 == 0 ? 32 : 1 + random.Below(70);
    shape.l2_eps = random.OneIn(3) ? 0 : 1e-2f;
    const fusenorm_type type = random.FloatType();
    hash = DeltaNet(random, shape, type, -0.3).Check(random, hash);
  }
  ExpectGolden(kDeltaNetHash, hash);
}

// With so little decay, the state remembers thousands of them.
TEST(DeltaNet, LargeCallOf10000TokensDoesNotDrift) {
  Seeded random(1);
  fusenorm_delta_net_args shape = fusenorm_delta_net_args_init(10'000, 1, 128);
  shape.key_heads = 1, shape.value_dim = 8, shape.l2_eps = 1e-6f;
  DeltaNet(random, shape, FUSENORM_F32, -1e-4).Check(random, kEmptyHash);
}

TEST(BadRecurrent, IsRefusedByField) {
  const Floats ones(64, 1);
  Floats y(64, 7);
  const auto refusal = [&](auto args, const auto& spoil) {
    args.y = Output(y.data());
    spoil(args);
    return RefusalOf([&] { fusenorm::Run(args); });
  };
  using testing::HasSubstr;
  fusenorm_convolution_args convolution = fusenorm_convolution_args_init(2, 4, 4);
  convolution.x = Input(ones.data()), convolution.weights = ones.data();
  EXPECT_THAT(refusal(convolution, [](auto& c) { c.taps = 17; }), HasSubstr("taps is 17"));
  EXPECT_THAT(refusal(convolution, [](auto& c) { c.weights = nullptr; }),
              HasSubstr("weights is null"));
  EXPECT_THAT(refusal(convolution, [](auto& c) { c.y.type = FUSENORM_Q8_0; }), HasSubstr("y.type"));
  EXPECT_THAT(refusal(convolution, [&](auto& c) { c.state = &y[16], c.next_state = &y[17]; }),
              HasSubstr("next_state overlaps state"));
  fusenorm_delta_net_args net = fusenorm_delta_net_args_init(2, 2, 4);
  net.q = net.k = net.v = net.decay = net.beta = Input(ones.data());
  EXPECT_THAT(refusal(net, [](auto& c) { c.key_dim = 513; }), HasSubstr("key_dim is 513"));
  EXPECT_THAT(refusal(net, [](auto& c) { c.key_heads = 3; }), HasSubstr("key_heads is 3"));
  EXPECT_THAT(refusal(net, [](auto& c) { c.l2_eps = NAN; }), HasSubstr("l2_eps is nan"));
  EXPECT_THAT(refusal(net, [](auto& c) { c.beta.data = nullptr; }), HasSubstr("beta.data is null"));
  EXPECT_THAT(refusal(net, [&](auto& c) { c.v.data = y.data(); }), HasSubstr("y overlaps v"));
  EXPECT_THAT(y, testing::Each(7.0f));
}

}  // namespace
}  // namespace fusenorm::test
