#include "test/Support/Fakes/FakeModel.h"

#include "runtime/CPU/Features.h"
#include "runtime/Sampling/Sampler.h"
#include "runtime/Support/Error.h"

#include <cmath>
#include <fstream>
#include <random>

namespace rlx::test {
namespace {

using fb::BufferKind;
using fb::Symbol;

// Every kernel takes every buffer, in this order, and then SequencePages.
enum : uint8_t {
  Bias,
  Tokens,
  Positions,
  Sequences,
  OutputRows,
  Spans,
  PageTable,
  Sampling,
  Cache,
  Hashes,
  Logits,
  Sampled,
  SequencePages
};

struct Arguments {
  template <typename Element = int32_t>
  Element *at(int buffer) const {
    return reinterpret_cast<Element *>(words[buffer]);
  }
  int32_t &getCacheEntry(int32_t row, int32_t position) const {
    int32_t page =
        at(PageTable)[at(Sequences)[row] * int32_t(words[SequencePages]) +
                      position / step::kPageTokens];
    return at(Cache)[page * step::kPageTokens + position % step::kPageTokens];
  }

  const uint64_t *words;
};

const auto kBias = [] {
  std::array<float, kVocabularySize> bias{};
  for (int32_t token = 0; token < kVocabularySize; ++token)
    bias[token] = token < kOverrunToken ? 0.01F * token : -1000;
  return bias;
}();

uint32_t extendHash(uint32_t hash, int32_t token) {
  return hash * 1000003 + token + 1;
}

float computeLogit(uint32_t hash, int32_t token, const float *bias) {
  return bias[token] + step::getRandomBits<uint32_t>(hash, 0, 0, token) / 2e6F;
}

void storeTokens(const uint64_t *words, int32_t span, int32_t, int32_t,
                 void *) {
  const Arguments buffers{words};
  const int32_t first = buffers.at(Spans)[2 * span];
  for (int32_t i = 0; i < buffers.at(Spans)[2 * span + 1]; ++i) {
    assert(i < step::kSpanTokens && buffers.at(Positions)[first + i] ==
                                        buffers.at(Positions)[first] + i);
    buffers.getCacheEntry(first, buffers.at(Positions)[first + i]) =
        buffers.at(Tokens)[first + i];
  }
}

void hashHistory(const uint64_t *words, int32_t output, int32_t, int32_t,
                 void *) {
  const Arguments buffers{words};
  const int32_t row = buffers.at(OutputRows)[output];
  uint32_t hash = 0;
  for (int32_t position = 0; position <= buffers.at(Positions)[row]; ++position)
    hash = extendHash(hash, buffers.getCacheEntry(row, position));
  buffers.at<uint32_t>(Hashes)[output] = hash;
  if (buffers.at(Tokens)[row] == kOverrunToken)
    buffers.at(Hashes)[output + 1] = 0;
}

void computeLogits(const uint64_t *words, int32_t output, int32_t token,
                   int32_t, void *) {
  const Arguments buffers{words};
  buffers.at<float>(Logits)[output * kVocabularySize + token] =
      buffers.at(Tokens)[buffers.at(OutputRows)[output]] == kNanToken
          ? NAN
          : computeLogit(buffers.at<uint32_t>(Hashes)[output], token,
                         buffers.at<float>(Bias));
}

void sampleNextToken(const uint64_t *words, int32_t output, int32_t, int32_t,
                     void *) {
  const Arguments buffers{words};
  const int32_t row = buffers.at(OutputRows)[output];
  const int32_t position = buffers.at(Positions)[row]++;
  const int32_t token = sampleToken(
      {buffers.at<float>(Logits) + output * kVocabularySize, kVocabularySize},
      buffers.at<step::Sampling>(Sampling)[output], position);
  buffers.at(Tokens)[row] = std::max(token, 0);
  buffers.at<std::atomic<int32_t>>(
      Sampled)[buffers.at(Sequences)[row] * step::kSampledRingSize +
               position % step::kSampledRingSize] = token;
}

std::unique_ptr<fb::ExtentT>
createExtent(int64_t scale, std::initializer_list<Symbol> symbols) {
  auto result = std::make_unique<fb::ExtentT>();
  result->scale = scale;
  for (Symbol symbol : symbols)
    result->factors.emplace_back(symbol, 1);
  return result;
}

template <typename Table>
Table &appendTable(std::vector<std::unique_ptr<Table>> &list) {
  return *list.emplace_back(std::make_unique<Table>());
}

void addBuffers(fb::PlanT &plan, bool hasDeviceSampling) {
  auto add = [&](BufferKind kind, std::string_view name, int64_t words,
                 std::initializer_list<Symbol> symbols) {
    fb::BufferT &buffer = appendTable(plan.buffers);
    buffer.kind = kind;
    buffer.name = name;
    buffer.bytes = createExtent(4 * words, symbols);
  };
  appendTable(plan.buffers).name = "bias";
  for (auto name : {step::kTokens, step::kPositions, step::kSequences})
    add(BufferKind::Input, name, 1, {Symbol::Tokens});
  add(BufferKind::Input, step::kOutputRows, 1, {Symbol::Outputs});
  add(BufferKind::Input, step::kSpans, 2, {Symbol::Spans});
  add(BufferKind::Input, step::kPageTable, 1,
      {Symbol::Sequences, Symbol::SequencePages});
  add(BufferKind::Input, step::kSampling, 6, {Symbol::Outputs});
  add(BufferKind::State, "cache", step::kPageTokens, {Symbol::Pages});
  add(BufferKind::Scratch, "hashes", 1, {Symbol::Outputs});
  add(BufferKind::Output, step::kLogits, kVocabularySize, {Symbol::Outputs});
  add(BufferKind::Output, hasDeviceSampling ? step::kSampled : "unused",
      step::kSampledRingSize, {Symbol::Sequences});
}

/// Machine code that jumps to `function`.
std::string createTrampoline(cpu::Kernel function) {
  std::string address(reinterpret_cast<const char *>(&function), 8);
#if defined(__x86_64__)
  // mov rax, address; jmp rax
  return "\x48\xb8" + address + "\xff\xe0\xcc\xcc\xcc\xcc";
#else
  // ldr x16, address; br x16
  return std::string("\x50\x00\x00\x58\x00\x02\x1f\xd6", 8) + address;
#endif
}

fb::PlanT createPlan(bool hasDeviceSampling) {
  fb::PlanT plan;
  plan.dependent_launch = hasDeviceSampling;
  addBuffers(plan, hasDeviceSampling);
  fb::ProgramT &program = appendTable(plan.programs);
  program.name = "main";
  for (const Kernel &fakeKernel :
       getFakeKernels().first(hasDeviceSampling ? 4 : 3)) {
    fb::DispatchT &dispatch = appendTable(program.dispatches);
    dispatch.kernel = plan.kernels.size();
    dispatch.label = fakeKernel.name;
    dispatch.grid.push_back(createExtent(1, {fakeKernel.function == storeTokens
                                                 ? Symbol::Spans
                                                 : Symbol::Outputs}));
    dispatch.grid.push_back(createExtent(
        fakeKernel.function == computeLogits ? kVocabularySize : 1, {}));
    dispatch.grid.push_back(createExtent(1, {}));
    for (int32_t buffer = 0; buffer < SequencePages; ++buffer)
      appendTable(dispatch.arguments).buffer = buffer;
    appendTable(dispatch.arguments).scalar =
        createExtent(1, {Symbol::SequencePages});

    fb::KernelT &kernel = appendTable(plan.kernels);
    kernel.name = fakeKernel.name;
    kernel.threads = 1;
    kernel.entry =
        dispatch.kernel * createTrampoline(fakeKernel.function).size();
  }
  return plan;
}

} // namespace

std::vector<float> getExpectedLogits(std::span<const int32_t> history) {
  uint32_t hash = 0;
  for (int32_t token : history)
    hash = extendHash(hash, token);
  std::vector<float> logits(kVocabularySize);
  for (int32_t token = 0; token < kVocabularySize; ++token)
    logits[token] = computeLogit(hash, token, kBias.data());
  return logits;
}

std::span<const Kernel> getFakeKernels() {
  constexpr int kArguments = SequencePages + 1;
  static constexpr std::array<Kernel, 4> kAll = {
      {{"store", storeTokens, kArguments},
       {"fold", hashHistory, kArguments},
       {"head", computeLogits, kArguments},
       {"draw", sampleNextToken, kArguments}}};
  return kAll;
}

FakeModel::FakeModel() {
  metadata.name = "fake";
  metadata.vocabulary = kVocabularySize;
  metadata.trained_context = kTrainedContext;
  weights["bias"] = {
      findEncoding("f32"), {kVocabularySize}, std::as_bytes(std::span(kBias))};
  compiled.weights.push_back({"bias", {kVocabularySize}});

  std::string code;
  for (const Kernel &kernel : getFakeKernels())
    code += createTrampoline(kernel.function);
  compiled.targets.push_back(
      {"cpu",
       cpu::canRun("x86-64-v3") ? "x86-64-v3" : "aarch64-dot",
       createPlan(false),
       {{"native", code}}});
  for (const char *variant : {"sm_80", "sm_90a"})
    compiled.targets.push_back({"cuda",
                                variant,
                                createPlan(true),
                                {{"ptx", "ptx"}, {"cubin", "cubin"}}});
}

std::span<const std::byte> FakeModel::addWeight(const std::string &name,
                                                const Encoding &encoding,
                                                int64_t rows, int64_t columns,
                                                bool inPanels) {
  auto bytes = std::make_shared<std::vector<std::byte>>(
      rows * encoding.getRowBytes(columns));
  std::minstd_rand random(weights.size());
  for (std::byte &byte : *bytes)
    byte = static_cast<std::byte>(random() >> 8);
  weights[name] = {&encoding, {rows, columns}, *bytes, bytes};
  compiled.weights.push_back({name, {columns, rows}, inPanels});
  return *bytes;
}

void FakeModel::write(const std::filesystem::path &path,
                      const WriteOptions &options) const {
  OutputFile file(path);
  ArtifactWriter(compiled.weights, weights, file, options)
      .finish({compiled, metadata});
  file.commit();
}

TemporaryFile::TemporaryFile() {
  std::string directory = std::filesystem::temp_directory_path() / "rlx-XXXXXX";
  if (!mkdtemp(directory.data()))
    fail("cannot make {}", directory);
  path = directory + "/model.rlx";
}

std::string TemporaryFile::read() const {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void TemporaryFile::write(std::string_view bytes) const {
  std::ofstream(path, std::ios::binary) << bytes;
}

} // namespace rlx::test
