/* A host's use of a model, in C11: next_token FOLDER ID... prints the most likely next id. */

#include <fusenorm/model.h>
#include <stdio.h>
#include <stdlib.h>

static void Check(fusenorm_status status) {
  if (status == FUSENORM_OK) return;
  fprintf(stderr, "%s\n", fusenorm_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  enum { kMost = 256 };
  int32_t ids[kMost];
  float logits[kMost];
  fusenorm_step step = fusenorm_step_init();
  for (int i = 2; i < argc && step.tokens < kMost; ++i) ids[step.tokens++] = atoi(argv[i]);
  step.ids = ids;
  step.last_only = 1;
  step.output = logits;
  step.output_floats = kMost;

  fusenorm_pool* pool = NULL;
  fusenorm_model* model = NULL;
  fusenorm_session* session = NULL;
  fusenorm_model_info info = fusenorm_model_info_init();
  Check(fusenorm_pool_create(2, &pool));
  Check(fusenorm_model_load(argv[1], NULL, pool, &model));
  Check(fusenorm_model_get_info(model, &info));
  Check(fusenorm_session_create(model, NULL, &session));
  Check(fusenorm_session_run(session, &step, pool));

  size_t best = 0;
  for (size_t id = 1; id < info.vocabulary; ++id) best = logits[id] > logits[best] ? id : best;
  printf("%zu\n", best);
  fusenorm_session_destroy(session);
  fusenorm_model_destroy(model);
  fusenorm_pool_destroy(pool);
  return 0;
}
