// GET /v1/models and /api/tags, and POST /api/show
#include "runtime/Server/Protocols/Adapters.h"
#include "runtime/Server/Protocols/JsonText.h"

namespace rlx::server {
namespace {

Json describeOllamaDetails(const ServedModel &model) {
  const std::string_view family = api::fromC(model.getInfo().architecture);
  return {{"format", "rlx"},
          {"family", family},
          {"families", Json::array({family})},
          {"parent_model", ""},
          {"parameter_size", ""},
          {"quantization_level", ""}};
}

} // namespace

Json describeModel(const ServedModel &model) {
  return {{"id", model.name},
          {"object", "model"},
          {"created", model.loadTime},
          {"owned_by", "rlx"},
          {"max_model_len", model.contextLength},
          {"type", "model"},
          {"display_name", model.name},
          {"created_at", formatTimestamp(model.loadTime)}};
}

Json listModels(const ModelList &list) {
  Json models = Json::array();
  for (const ServedModel &model : list.models)
    models.push_back(describeModel(model));
  return {{"object", "list"}, {"data", models}, {"has_more", false}};
}

Json listOllamaModels(const ModelList &list) {
  Json models = Json::array();
  for (const ServedModel &model : list.models)
    models.push_back({{"name", model.name},
                      {"model", model.name},
                      {"modified_at", formatTimestamp(model.loadTime)},
                      {"size", model.fileBytes},
                      {"digest", ""},
                      {"context_length", model.contextLength},
                      {"details", describeOllamaDetails(model)}});
  return {{"models", models}};
}

AdapterResult showOllamaModel(const ServedModel &model, FieldReader &fields) {
  fields.ignore({"verbose"});
  const std::string architecture(api::fromC(model.getInfo().architecture));
  const std::string_view chatTemplate =
      api::fromC(model.getInfo().chat_template);
  Json capabilities = Json::array({"completion"});
  if (findToolCallFormat(chatTemplate))
    capabilities.push_back("tools");
  if (findReasoningFormat(chatTemplate))
    capabilities.push_back("thinking");
  return toCompactJson(
      {{"modified_at", formatTimestamp(model.loadTime)},
       {"template", chatTemplate},
       {"details", describeOllamaDetails(model)},
       {"model_info",
        {{"general.architecture", architecture},
         {architecture + ".context_length", model.contextLength}}},
       {"capabilities", capabilities}});
}

} // namespace rlx::server
