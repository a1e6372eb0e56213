#pragma once

#include <cstdint>
#include <filesystem>
#include <format>
#include <stdexcept>
#include <string>

namespace rlx {

/// The class of an error. The C API maps it to an `rlx_status`, and the server
/// to an HTTP status.
enum class ErrorCode : uint8_t {
  /// A file, an argument or a request is invalid or unsupported.
  InvalidInput,
  /// A system call or a device failed, whatever the input was.
  SystemFailure,
  /// The job exceeds the available memory or another resource.
  ResourceExhausted,
  /// The machine has no such device, or none that runs the artifact.
  DeviceUnavailable,
  /// The tokens exceed their sequence or the KV cache. No state has changed.
  ContextFull
};

/// The fields of an `Error` other than its message.
struct ErrorDetails {
  ErrorCode code = ErrorCode::InvalidInput;
  /// The file that the error is about, if any.
  std::filesystem::path file;
  /// What the user can do about it, if anything.
  std::string hint;
};

/// Invalid input or a failed run. `what()` is "file: message; hint". It is
/// caught at the C API and in `main`, and never unwinds through MLIR's frames:
/// passes report through diagnostics.
class Error : public std::runtime_error, public ErrorDetails {
public:
  Error(ErrorDetails details, std::string message);

  std::string message;
};

namespace detail {

/// Passes string types as `std::string_view`: `std::format` would print an
/// `llvm::StringRef` as a range of characters.
template <typename Type>
decltype(auto) toFormatArgument(const Type &value) {
  if constexpr (std::is_same_v<Type, std::filesystem::path>)
    return std::string_view(value.native());
  else if constexpr (std::is_convertible_v<const Type &, std::string_view>)
    return std::string_view(value);
  else
    return value;
}

template <typename Type>
using FormatArgument = decltype(toFormatArgument(std::declval<const Type &>()));

/// Not inline, so that `std::vformat` is compiled once.
std::string formatArguments(std::string_view format,
                            std::format_args arguments);

} // namespace detail

template <typename... Args>
using FormatString = std::format_string<detail::FormatArgument<Args>...>;

/// `std::format` that also accepts paths and `llvm::StringRef`.
template <typename... Args>
std::string formatText(FormatString<Args...> format, const Args &...arguments) {
  return [&](const auto &...converted) {
    return detail::formatArguments(format.get(),
                                   std::make_format_args(converted...));
  }(detail::toFormatArgument(arguments)...);
}

[[noreturn]] void throwError(ErrorDetails details, std::string message);

/// Throws an `Error` with a formatted message:
///   fail({.file = path, .hint = "bake it again"}, "version {} is unknown", 7);
template <typename... Args>
[[noreturn]] void fail(ErrorDetails details, FormatString<Args...> format,
                       const Args &...arguments) {
  throwError(std::move(details), formatText(format, arguments...));
}

template <typename... Args>
[[noreturn]] void fail(FormatString<Args...> format, const Args &...arguments) {
  throwError({}, formatText(format, arguments...));
}

/// Runs `work`, and sets `file` on an `Error` from it that has none.
template <typename Work>
auto withErrorFile(const std::filesystem::path &file, Work work) {
  try {
    return work();
  } catch (const Error &error) {
    if (!error.file.empty())
      throw;
    throwError({error.code, file, error.hint}, error.message);
  }
}

/// The description of the current `errno`.
std::string describeErrno();

} // namespace rlx
