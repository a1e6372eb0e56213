#include "runtime/Client/Handles.h"
#include "test/Support/Fakes/RuntimeFixture.h"

#include <catch2/catch.hpp>
#include <cmath>
#include <future>
#include <set>

using namespace rlx;
using Catch::Contains;

namespace {

rlx_string toC(std::string_view text) { return {text.data(), text.size()}; }

/// Frees `error`.
std::string takeErrorMessage(rlx_error *error, rlx_status status) {
  CHECK(rlx_error_status(error) == status);
  rlx_string text = rlx_error_message(error);
  std::string message(text.data, text.size);
  rlx_error_free(error);
  return message;
}

struct ModelFixture {
  ModelFixture() {
    REQUIRE(!rlx_artifact_open(toC(file.path.native()), &artifact));
    const rlx_model_options options{.device = toC("cpu")};
    REQUIRE(!rlx_model_load(artifact, &options, &model));
  }
  ~ModelFixture() {
    rlx_model_free(model);
    rlx_artifact_free(artifact);
  }

  test::TemporaryFile file{test::FakeModel()};
  rlx_artifact *artifact = nullptr;
  rlx_model *model = nullptr;
};

bool generatesExpectedTokens(rlx_model *model, uint64_t seed) {
  rlx_context *context = nullptr;
  const rlx_sampling sampling{1, 0, 1, 0, seed << 32 | 5};
  bool isCorrect = !rlx_context_create(model, nullptr, &context) &&
                   !rlx_sequence_set_sampling(context, 0, &sampling);
  for (std::vector<int32_t> history = {1}; isCorrect && history.size() < 50;) {
    const rlx_feed feed{0, &history.back(), 1};
    int32_t token = 0;
    isCorrect = !rlx_step(context, &feed, 1, 0, &token) &&
                token == test::getExpectedToken(
                             history, {1, 0, 1, 0, 5, uint32_t(seed)});
    history.push_back(token);
  }
  rlx_context_free(context);
  return isCorrect;
}

} // namespace

TEST_CASE_METHOD(ModelFixture, "rlx_artifact_describe reports the defaults") {
  const rlx_artifact_info &info = *rlx_artifact_describe(artifact);
  CHECK(info.vocabulary == test::kVocabularySize);
  CHECK(info.target_count == 3);
  CHECK(info.sampling.temperature == 0.8F);
  CHECK(info.sampling.top_k == 40);
  CHECK(info.sampling.top_p == 0.95F);
  CHECK(info.sampling.min_p == 0.05F);
}

TEST_CASE_METHOD(ModelFixture, "threads share a model") {
  auto other =
      std::async(std::launch::async, generatesExpectedTokens, model, 1);
  CHECK(generatesExpectedTokens(model, 2));
  CHECK(other.get());
}

TEST_CASE("rlx_sample samples from the caller's logits") {
  std::array logits = {1.0F, -1e30F, 1.0F};
  rlx_sampling sampling{1, 0, 1, 0, 7};
  std::set<int32_t> distinctTokens;
  int32_t token = 0;
  for (int32_t position = 0; position < 40; ++position) {
    REQUIRE(!rlx_sample(logits.data(), 3, &sampling, position, &token));
    distinctTokens.insert(token);
  }
  CHECK(distinctTokens == std::set{0, 2});

  auto getSampleError = [&](size_t count) {
    return takeErrorMessage(
        rlx_sample(logits.data(), count, &sampling, 0, &token), RLX_FAILED);
  };
  CHECK_THAT(getSampleError(0), Contains("0 logits"));
  logits[1] = NAN;
  CHECK_THAT(getSampleError(3), Contains("not finite"));
  sampling.top_p = 2;
  CHECK_THAT(getSampleError(1), Contains("from 0 to 1"));
}

TEST_CASE_METHOD(ModelFixture, "errors have a status and a message") {
  rlx_artifact *absent = nullptr;
  CHECK_THAT(
      takeErrorMessage(rlx_artifact_open(toC("absent"), &absent), RLX_FAILED),
      Contains("absent: cannot open it"));
  const std::string pathWithNull = file.path.native() + '\0' + ".other";
  CHECK_THAT(takeErrorMessage(rlx_artifact_open(toC(pathWithNull), &absent),
                              RLX_FAILED),
             Contains("zero byte"));

  const rlx_model_options metal{.device = toC("metal")};
  rlx_model *none = nullptr;
  CHECK_THAT(takeErrorMessage(rlx_model_load(artifact, &metal, &none),
                              RLX_UNAVAILABLE),
             Contains("no code for device 'metal'") && Contains("cuda:sm_80"));

  size_t count = 0;
  CHECK_THAT(
      takeErrorMessage(rlx_tokenize(artifact, toC("a"), 0, nullptr, 0, &count),
                       RLX_FAILED),
      Contains("no tokenizer"));

  const rlx_context_options small{.length = 1};
  rlx_context *context = nullptr;
  REQUIRE(!rlx_context_create(model, &small, &context));
  const std::array<int32_t, 2> tokens{};
  const rlx_feed feed{0, tokens.data(), tokens.size()};
  int32_t token = 0;
  CHECK_THAT(takeErrorMessage(rlx_step(context, &feed, 1, 0, &token),
                              RLX_CONTEXT_FULL),
             Contains("do not fit"));
  rlx_context_free(context);
}

TEST_CASE("api::check rethrows every field of an error") {
  try {
    api::openArtifact("absent");
    FAIL("no error");
  } catch (const Error &error) {
    CHECK(error.code == ErrorCode::InvalidInput);
    CHECK(error.file == "absent");
    CHECK(error.message == "cannot open it: No such file or directory");
    CHECK(error.hint == "check the path");
  }
}

TEST_CASE("the repetition penalty applies once to each distinct token") {
  std::array logits = {4.0F, -4.0F, 4.0F, 0.0F};
  std::array tokens = {0, 1, 0, 3};
  REQUIRE(!rlx_apply_repetition_penalty(logits.data(), 4, tokens.data(), 4, 2));
  CHECK(logits == std::array{2.0F, -8.0F, 4.0F, 0.0F});
  CHECK_THAT(takeErrorMessage(rlx_apply_repetition_penalty(logits.data(), 3,
                                                           tokens.data(), 4, 2),
                              RLX_FAILED),
             Contains("token 3 is out of range"));
}
