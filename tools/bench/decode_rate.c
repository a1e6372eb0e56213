/* Prints the tokens a second of each of RUNS streams through librlx:
 * decode-rate MODEL.rlx DEVICE THREADS CONTEXT COUNT RUNS */
#include <rlx/rlx.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double get_seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static int32_t parse_int(const char *text) { return strtol(text, nullptr, 10); }

static rlx_error *measure(char **argv) {
  const rlx_model_options device = {.device = {argv[2], strlen(argv[2])},
                                    .threads = parse_int(argv[3])};
  const rlx_context_options sizes = {.length = parse_int(argv[4])};
  rlx_artifact *artifact = nullptr;
  rlx_model *model = nullptr;
  rlx_context *context = nullptr;
  rlx_error *error =
      rlx_artifact_open((rlx_string){argv[1], strlen(argv[1])}, &artifact);
  if (!error)
    error = rlx_model_load(artifact, &device, &model);
  if (!error)
    error = rlx_context_create(model, &sizes, &context);
  for (int32_t run = 0; !error && run < parse_int(argv[6]); ++run) {
    error = rlx_sequence_truncate(context, 0, 0, nullptr);
    int32_t token = run;
    int32_t sampled = 0;
    const rlx_feed feed = {.tokens = &token, .count = 1};
    const double start = get_seconds();
    for (int32_t remaining = parse_int(argv[5]); !error && remaining-- > 0;
         token = sampled)
      error = rlx_step(context, &feed, 1, remaining, &sampled);
    printf("%f\n", parse_int(argv[5]) / (get_seconds() - start));
  }
  rlx_context_free(context);
  rlx_model_free(model);
  rlx_artifact_free(artifact);
  return error;
}

int main(int argc, char **argv) {
  if (argc != 7)
    return 2;
  rlx_error *error = measure(argv);
  const rlx_string message = rlx_error_message(error);
  fwrite(message.data, 1, message.size, stderr);
  rlx_error_free(error);
  return error != nullptr;
}
