/* Continues a prompt greedily:  generate MODEL.rlx PROMPT COUNT */
#include <rlx/rlx.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check_error(rlx_error *error) {
  if (!error)
    return;
  rlx_string message = rlx_error_message(error);
  fprintf(stderr, "%.*s\n", (int)message.size, message.data);
  rlx_error_free(error);
  exit(1);
}

static rlx_string make_string(const char *text) {
  return (rlx_string){text, strlen(text)};
}

static void print_text(rlx_string text) {
  fwrite(text.data, 1, text.size, stdout);
  fflush(stdout);
}

int main(int argc, char **argv) {
  if (argc != 4) {
    fputs("usage: generate MODEL.rlx PROMPT COUNT\n", stderr);
    return 2;
  }
  rlx_artifact *artifact;
  rlx_model *model;
  rlx_context *context;
  rlx_decoder *decoder;
  check_error(rlx_artifact_open(make_string(argv[1]), &artifact));
  check_error(rlx_model_load(artifact, NULL, &model));
  check_error(rlx_context_create(model, NULL, &context));
  check_error(rlx_decoder_create(artifact, 0, &decoder));
  rlx_sampling sampling = rlx_artifact_describe(artifact)->sampling;
  sampling.temperature = 0;
  check_error(rlx_sequence_set_sampling(context, 0, &sampling));

  size_t count;
  check_error(rlx_tokenize(artifact, make_string(argv[2]), 0, NULL, 0, &count));
  int32_t *prompt = calloc(count + 1, sizeof *prompt);
  if (!prompt)
    return 1;
  check_error(
      rlx_tokenize(artifact, make_string(argv[2]), 0, prompt, count, &count));

  rlx_feed feed = {.tokens = prompt, .count = count};
  rlx_string text;
  for (int32_t remaining = (int32_t)strtol(argv[3], NULL, 10);
       remaining-- > 0;) {
    int32_t token;
    check_error(rlx_step(context, &feed, 1, remaining, &token));
    if (rlx_is_stop_token(artifact, token))
      break;
    check_error(rlx_decoder_push(decoder, token, &text));
    print_text(text);
    prompt[0] = token;
    feed.count = 1;
  }
  check_error(rlx_decoder_flush(decoder, &text));
  print_text(text);
  print_text(make_string("\n"));

  free(prompt);
  rlx_decoder_free(decoder);
  rlx_context_free(context);
  rlx_model_free(model);
  rlx_artifact_free(artifact);
  return 0;
}
