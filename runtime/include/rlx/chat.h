/* Conversations, through an artifact's chat template. */
#ifndef RLX_CHAT_H
#define RLX_CHAT_H

#include "rlx.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `conversation` is a JSON object of the template's variables:
 *
 *     {"messages": [{"role": "user", "content": "Hello"}]}
 *
 * It may have "tools" and any others. "add_generation_prompt" is true unless
 * given. If "continue_final_message" is true, the tokens end inside the last
 * message instead. Text in it never becomes a control token.
 *
 * Sets `count` to the number of tokens, and writes the first `capacity`. */
rlx_error *rlx_tokenize_chat(const rlx_artifact *artifact,
                             rlx_string conversation, int32_t *tokens,
                             size_t capacity, size_t *count);

#ifdef __cplusplus
}
#endif

#endif
