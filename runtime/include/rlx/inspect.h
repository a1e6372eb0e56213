/* What an artifact holds. Nothing here executes its code.
 *
 * Results go to a sink, in one or more pieces that last for that call. Sinks
 * and `progress` are called on the caller's thread. */
#ifndef RLX_INSPECT_H
#define RLX_INSPECT_H

#include "rlx.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rlx_sink {
  void (*write)(void *user, rlx_string piece);
  void *user;
} rlx_sink;

enum {
  /* Add "receipts", which take most of the time. */
  RLX_RECEIPTS = 1,
  /* Add "runs_here" and "obstacle" to each target. This starts the NVIDIA
   * driver, if there is one. */
  RLX_HOST = 2
};

/* The JSON object of `rlx inspect --json`. Its memory figures are for one
 * sequence of `context` tokens, or of the trained context for 0. */
rlx_error *rlx_artifact_report(const rlx_artifact *artifact, uint32_t flags,
                               int32_t context, rlx_sink sink);

/* A module whose `form` is "ptx", "msl", "mlir" or "graph". An empty `variant`
 * means the first that has that form, and an empty `kernel` all of them. */
rlx_error *rlx_artifact_source(const rlx_artifact *artifact, rlx_string form,
                               rlx_string variant, rlx_string kernel,
                               rlx_sink sink);

/* A weight's bytes, in GGUF order. */
rlx_error *rlx_artifact_weight(const rlx_artifact *artifact, rlx_string name,
                               rlx_sink sink);

/* Checks every byte. `progress` may be NULL. */
rlx_error *rlx_artifact_verify(const rlx_artifact *artifact,
                               void (*progress)(void *user, size_t done,
                                                size_t total),
                               void *user);

/* Verifies both, and gives the JSON object of `rlx diff --json`. */
rlx_error *rlx_artifact_diff(const rlx_artifact *before,
                             const rlx_artifact *after, rlx_sink sink);

#ifdef __cplusplus
}
#endif

#endif
