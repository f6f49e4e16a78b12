// Times LayerNorm over rows split across ranks: gathering whole rows, against merging moments.

#include <mpi.h>

#include <cmath>
#include <cstdio>

#include "bench/hosts/host_timing.h"
#include "fusenorm/fusenorm.hpp"

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  constexpr int kRows = 128;
  const int cols = 4096 / ranks;

  MPI_Datatype state;
  MPI_Type_contiguous(sizeof(fusenorm_moments), MPI_BYTE, &state);
  MPI_Type_commit(&state);
  MPI_Op merge;
  MPI_Op_create(
      [](void* from, void* into, int* count, MPI_Datatype*) {
        fusenorm_merge_moments(static_cast<fusenorm_moments*>(into),
                               static_cast<const fusenorm_moments*>(from), *count);
      },
      1, &merge);
  // One rank's columns, as they lie within whole rows.
  MPI_Datatype columns;
  MPI_Datatype slice;
  MPI_Type_vector(kRows, cols, cols * ranks, MPI_FLOAT, &columns);
  MPI_Type_create_resized(columns, 0, static_cast<MPI_Aint>(cols * sizeof(float)), &slice);
  MPI_Type_commit(&slice);

  std::vector<float> x(kRows * cols);
  for (size_t i = 0; i < x.size(); ++i) x[i] = std::sin(static_cast<float>(i + rank));
  std::vector<float> whole(x.size() * ranks);
  std::vector<float> y(x.size());
  std::vector<fusenorm_moments> moments(kRows);

  const auto gather = [&] {
    MPI_Allgather(x.data(), kRows * cols, MPI_FLOAT, whole.data(), 1, slice, MPI_COMM_WORLD);
    fusenorm::LayerNorm(whole, cols * ranks, {}, {}, whole);
  };
  const auto reduce = [&] {
    fusenorm_args args = fusenorm_args_init(FUSENORM_LAYER_NORM, kRows, cols, 1e-5f);
    args.x = fusenorm::Input(x.data());
    args.y = fusenorm::Output(y.data());
    fusenorm::ComputeMoments(args, moments);
    MPI_Allreduce(MPI_IN_PLACE, moments.data(), kRows, state, merge, MPI_COMM_WORLD);
    args.moments = moments.data();
    fusenorm::Run(args);
  };
  const std::string line =
      fusenorm::bench::TimeInTurns(std::to_string(kRows) + "x" + std::to_string(cols * ranks) +
                                       " on " + std::to_string(ranks) + " ranks, norms",
                                   {{"gathering rows", gather}, {"merging moments", reduce}}, 501);
  if (rank == 0) std::puts(line.c_str());
  MPI_Finalize();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return MPI_Abort(MPI_COMM_WORLD, 1);
}
