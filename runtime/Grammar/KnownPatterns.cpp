#include "runtime/Grammar/StringRules.h"

namespace rlx::grammar {

std::optional<std::string> findFormatPattern(std::string_view format) {
  const std::string date =
      R"([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|)"
      R"((0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)"
      R"(([1-9]\d(0[48]|[2468][048]|[13579][26])|2000)-02-29)";
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?)"
                           R"((Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string clock =
      R"(T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,6}S))";
  const std::string label = "[a-z0-9]([a-z0-9-]*[a-z0-9])?";
  // A literal follows each long repetition, so that it is counted.
  const std::string host = "[a-z0-9][a-z0-9.-]{0,62}";
  const std::string path = R"(/[\w.~!$&'()*+,;=:@/?-]*)";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string group = "[0-9a-f]{1,4}";
  const std::string groups = "(" + group + "(:" + group + ")";
  const auto makeUuid = [](const std::string &version,
                           const std::string &variant) {
    return "[0-9a-f]{8}-[0-9a-f]{4}-" + version + "[0-9a-f]{3}-" + variant +
           "[0-9a-f]{3}-[0-9a-f]{12}";
  };
  const std::map<std::string_view, std::string> patterns = {
      {"date", date},
      {"time", time},
      {"date-time", "(" + date + ")T" + time},
      {"duration",
       R"(P((\d{1,4}Y(\d{1,4}M(\d{1,4}D)?)?|\d{1,4}M(\d{1,4}D)?|\d{1,4}D)()" +
           clock + ")?|" + clock + R"(|\d{1,4}W))"},
      {"email",
       R"([\w+-]+(\.[\w+-]+){0,3}@()" + label + R"(\.){1,3}[a-z]{2,16})"},
      {"hostname", "(" + label + R"(\.){0,4})" + label},
      {"ipv4", "(" + octet + R"(\.){3})" + octet},
      {"ipv6", groups + "{7})|" + groups + "{0,3})?::" + groups + "{0,2})?"},
      {"uri", "[a-z]{2,8}://(" + host + "|" + host + path + "|" + host +
                  R"(:[1-9]\d{0,3}()" + path + ")?)"},
      {"uuid", makeUuid("[0-9a-f]", "[0-9a-f]")},
      {"uuid4", makeUuid("4", "[89ab]")}};
  const auto found = patterns.find(format);
  return found == patterns.end() ? std::nullopt : std::optional(found->second);
}

std::string_view replaceKnownPattern(std::string_view pattern) {
  // pydantic's Decimal.
  if (pattern == R"(^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$)")
    return R"(^[+-]?\d+(\.\d+)?$)";
  // Zod's email.
  if (pattern == R"(^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-])"
                 R"(@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$)")
    return R"(^[\w+-]+(\.[\w+-]+)*@([A-Za-z0-9][A-Za-z0-9-]*\.)+[A-Za-z]{2,}$)";
  return pattern;
}

} // namespace rlx::grammar
