/* A host's use of the kernels, in C11. */

#include <fusenorm/fusenorm.h>
#include <stdio.h>

int main(void) {
  float row[3] = {1, 2, 3};
  fusenorm_args args = fusenorm_args_init(FUSENORM_LAYER_NORM, 1, 3, 0);
  args.x.data = args.y.data = row;
  if (fusenorm_run(&args, NULL) != FUSENORM_OK || !(row[2] > 1.224744f && row[2] < 1.224746f)) {
    fprintf(stderr, "got %g, not sqrt(1.5): %s\n", row[2], fusenorm_last_error());
    return 1;
  }
  /* An error is thrown and caught within the library, which needs the C++ runtime. */
  args.eps = -1;
  return fusenorm_run(&args, NULL) == FUSENORM_INVALID_ARGUMENT ? 0 : 1;
}
