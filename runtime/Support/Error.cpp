#include "runtime/Support/Error.h"

#include <cerrno>
#include <system_error>

namespace rlx {

static std::string joinFields(const ErrorDetails &details,
                              const std::string &message) {
  return (details.file.empty() ? "" : details.file.string() + ": ") + message +
         (details.hint.empty() ? "" : "; " + details.hint);
}

Error::Error(ErrorDetails details, std::string message)
    : std::runtime_error(joinFields(details, message)),
      ErrorDetails(std::move(details)), message(std::move(message)) {}

std::string detail::formatArguments(std::string_view format,
                                    std::format_args arguments) {
  return std::vformat(format, arguments);
}

void throwError(ErrorDetails details, std::string message) {
  throw Error(std::move(details), std::move(message));
}

std::string describeErrno() { return std::generic_category().message(errno); }

} // namespace rlx
