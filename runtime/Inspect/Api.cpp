#include "rlx/inspect.h"

#include "runtime/API/Boundary.h"
#include "runtime/Inspect/Changes.h"
#include "runtime/Inspect/Report.h"
#include "runtime/Inspect/Source.h"
#include "runtime/Support/Host.h"

using namespace rlx;
using api::fromC;
using api::toC;

rlx_error *rlx_artifact_report(const rlx_artifact *artifact, uint32_t flags,
                               int32_t context, rlx_sink sink) {
  return catchExceptions([&] {
    if (context < 0)
      fail("a context cannot have {} tokens", context);
    const ReportOptions options{.receipts = (flags & RLX_RECEIPTS) != 0,
                                .host = (flags & RLX_HOST) != 0,
                                .context = context};
    sink.write(sink.user, toC(toIndentedJson(
                              describeArtifact(artifact->file(), options))));
  });
}

rlx_error *rlx_artifact_source(const rlx_artifact *artifact, rlx_string form,
                               rlx_string variant, rlx_string kernel,
                               rlx_sink sink) {
  return catchExceptions([&] {
    sink.write(sink.user, toC(readSource(artifact->file(), fromC(form),
                                         fromC(variant), fromC(kernel))));
  });
}

rlx_error *rlx_artifact_weight(const rlx_artifact *artifact, rlx_string name,
                               rlx_sink sink) {
  return catchExceptions([&] {
    const fb::WeightT *weight = artifact->file().findWeight(fromC(name));
    if (!weight)
      fail({.file = artifact->path, .hint = "`inspect --weights` lists them"},
           "it has no weight '{}'", fromC(name));
    artifact->file().dumpWeight(*weight, [&](std::span<const std::byte> bytes) {
      sink.write(sink.user,
                 {reinterpret_cast<const char *>(bytes.data()), bytes.size()});
    });
  });
}

rlx_error *rlx_artifact_verify(const rlx_artifact *artifact,
                               void (*progress)(void *, size_t, size_t),
                               void *user) {
  return catchExceptions([&] {
    artifact->file().verify(getAllowedCoreCount(),
                            [&](size_t done, size_t total) {
                              if (progress)
                                progress(user, done, total);
                            });
    // This also parses sections such as the receipts, which checksums do not
    // validate.
    describeArtifact(artifact->file());
  });
}

rlx_error *rlx_artifact_diff(const rlx_artifact *before,
                             const rlx_artifact *after, rlx_sink sink) {
  return catchExceptions([&] {
    sink.write(sink.user, toC(toIndentedJson(compareArtifacts(before->file(),
                                                              after->file()))));
  });
}
