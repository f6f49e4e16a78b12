/* LayerNorm over rows whose columns are split across MPI ranks, as in a tensor-parallel engine.
 * The ranks exchange 24 bytes a row. The program checks itself against double precision:
 *
 *   mpicc split_rows_mpi.c $(pkg-config --cflags --libs fusenorm-kernels) && mpirun -n 3 ./a.out */

#include <fusenorm/fusenorm.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>

enum { kRows = 16, kCols = 4099 };
static const float kEps = 1e-5f;

static void Check(fusenorm_status status) {
  if (status == FUSENORM_OK) return;
  fprintf(stderr, "%s\n", fusenorm_last_error());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void MergeMoments(void* from, void* into, int* count, MPI_Datatype* type) {
  (void)type;
  Check(fusenorm_merge_moments(into, from, (size_t)*count));
}

/* `args` describes this rank's columns of every row. */
static void SplitNorm(fusenorm_args args) {
  MPI_Datatype state;
  MPI_Op merge;
  MPI_Type_contiguous(sizeof(fusenorm_moments), MPI_BYTE, &state);
  MPI_Type_commit(&state);
  MPI_Op_create(MergeMoments, /*commute=*/1, &merge);

  fusenorm_moments moments[kRows];
  Check(fusenorm_compute_moments(&args, moments, NULL));
  MPI_Allreduce(MPI_IN_PLACE, moments, kRows, state, merge, MPI_COMM_WORLD);
  args.moments = moments;
  Check(fusenorm_run(&args, NULL));

  MPI_Op_free(&merge);
  MPI_Type_free(&state);
}

/* Noise on a slope, so that the slices' means differ, about a mean of up to a million. */
static float Value(size_t row, size_t col) {
  return (float)(sin((double)(row * kCols + col) * 12.9898) + (double)col / kCols +
                 pow(10, (double)(row % 7)));
}

/* In the units of the accuracy bound: 2^-24 (1 + |z|). */
static double WorstError(const float* y, size_t first, size_t cols) {
  double worst = 0;
  for (size_t row = 0; row < kRows; ++row) {
    double mean = 0;
    double variance = 0;
    for (size_t col = 0; col < kCols; ++col) mean += Value(row, col);
    mean /= kCols;
    for (size_t col = 0; col < kCols; ++col) variance += pow(Value(row, col) - mean, 2) / kCols;
    for (size_t col = 0; col < cols; ++col) {
      const double z = (Value(row, first + col) - mean) / sqrt(variance + kEps);
      const double error = fabs(y[row * cols + col] - z) / (0x1p-24 * (1 + fabs(z)));
      worst = isnan(error) ? INFINITY : fmax(worst, error);
    }
  }
  return worst;
}

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  /* Uneven slices: each rank has more columns than the one before. */
  const size_t first = (size_t)kCols * rank * rank / ranks / ranks;
  const size_t cols = (size_t)kCols * (rank + 1) * (rank + 1) / ranks / ranks - first;
  static float slice[kRows * kCols];
  for (size_t i = 0; i < kRows * cols; ++i) slice[i] = Value(i / cols, first + i % cols);

  fusenorm_args args = fusenorm_args_init(FUSENORM_LAYER_NORM, kRows, cols, kEps);
  args.x.data = args.y.data = slice;
  SplitNorm(args);

  double worst = WorstError(slice, first, cols);
  MPI_Allreduce(MPI_IN_PLACE, &worst, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  if (rank == 0) printf("%d ranks: worst error %.2f x 2^-24; the bound is 16\n", ranks, worst);
  MPI_Finalize();
  return worst <= 16 ? 0 : 1;
}
