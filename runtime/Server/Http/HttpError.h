#pragma once

#include "runtime/Support/Error.h"

namespace rlx::server {

/// An error response.
class HttpError : public Error {
public:
  HttpError(int status, const std::string &message, std::string param = "",
            std::string apiCode = "")
      : Error({}, message), status(status), param(std::move(param)),
        apiCode(std::move(apiCode)) {}

  int status;
  /// The fields "param" and "code" of OpenAI's error object.
  std::string param;
  std::string apiCode;
};

constexpr int getHttpStatus(ErrorCode code) {
  switch (code) {
  case ErrorCode::InvalidInput:
  case ErrorCode::ContextFull:
    return 400;
  case ErrorCode::ResourceExhausted:
  case ErrorCode::DeviceUnavailable:
    return 503;
  case ErrorCode::SystemFailure:
    break;
  }
  return 500;
}

/// The response to the exception that is being handled. It omits `Error::file`,
/// since clients must not learn the server's paths.
inline HttpError convertCurrentException() {
  try {
    throw;
  } catch (const HttpError &error) {
    return error;
  } catch (const Error &error) {
    return {getHttpStatus(error.code),
            Error({.hint = error.hint}, error.message).what(), "",
            error.code == ErrorCode::ContextFull ? "context_length_exceeded"
                                                 : ""};
  } catch (const std::bad_alloc &) {
    return {503, "the server is out of memory; try again later"};
  } catch (const std::exception &error) {
    return {500, error.what()};
  }
}

} // namespace rlx::server
