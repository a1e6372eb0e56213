// One thread handles HTTP and converts events to responses. Worker threads
// parse requests and submit them, and each model has a thread that steps it.
#include "runtime/Server/Server.h"

#include "runtime/Server/ChatPage.h"
#include "runtime/Server/Generation/RandomId.h"
#include "runtime/Server/Http/HttpServer.h"
#include "runtime/Server/Protocols/Endpoints.h"
#include "runtime/Server/Protocols/JsonText.h"
#include "runtime/Server/RequestLog.h"
#include "runtime/Server/WorkerThreads.h"

#include <csignal>

namespace rlx::server {
namespace {

constexpr std::string_view kJsonType = "application/json";
constexpr std::string_view kModelPathPrefix = "/v1/models/";
/// The release of Ollama whose API the server follows. Clients check it.
constexpr std::string_view kOllamaVersion = "0.12.11";
/// nginx's status for a client that has disconnected.
constexpr int kClientClosedRequest = 499;
constexpr size_t kMaxUnknownFieldCount = 256;

void sendJson(Connection &connection, const Json &json, int status = 200) {
  connection.send(status, kJsonType, toCompactJson(json) + "\n");
}

void sendPreflightResponse(Connection &connection) {
  connection.setHeader("Access-Control-Allow-Methods", "GET, POST");
  connection.setHeader("Access-Control-Allow-Headers",
                       connection.getRequest()
                           .findHeader("access-control-request-headers")
                           .value_or(""));
  connection.setHeader("Access-Control-Allow-Private-Network", "true");
  connection.setHeader("Access-Control-Max-Age", "600");
  connection.send(204, "", "");
}

/// The page's script and style run by nonce, and it can load nothing else.
void sendChatPage(Connection &connection) {
  constexpr std::string_view kPlaceholder = "%NONCE%";
  const std::string nonce = generateId(24);
  std::string page(kChatPage);
  for (size_t offset = 0;
       (offset = page.find(kPlaceholder, offset)) != std::string::npos;)
    page.replace(offset, kPlaceholder.size(), nonce);
  connection.setHeader(
      "Content-Security-Policy",
      formatText("default-src 'none'; script-src 'nonce-{0}'; style-src "
                 "'nonce-{0}'; connect-src 'self'; img-src data:; form-action "
                 "'none'; frame-ancestors 'none'; base-uri 'none'",
                 nonce));
  connection.setHeader("Cache-Control", "no-store");
  connection.send(200, "text/html; charset=utf-8", std::move(page));
}

bool isPreflight(const HttpRequest &request) {
  return request.method == "OPTIONS" && request.findHeader("origin");
}

/// A POST that has been received and not answered.
struct PendingRequest {
  /// Null once the client has disconnected.
  Connection *connection;
  const Endpoint &endpoint;
  size_t keyNumber;
  std::atomic<bool> isCancelled = false;
  // A worker thread owns the rest until it ends.
  std::string body;
  std::string quotedBody;
  ParsedRequest parsed;
  std::optional<ActiveRequest> active;
};

class Server final : HttpHandler {
public:
  explicit Server(const Settings &settings)
      : settings(settings), http(loop, settings.address, *this) {
    modelList.requiresName = settings.requiresModelName;
    for (const ModelSettings &model : settings.models) {
      modelList.models
          .emplace_back(model.artifact, model.name,
                        getStatistics(model.engine).length)
          .fileBytes = model.fileBytes;
      engines.emplace_back(model.engine, settings.queueLength, loop, stepEvent);
    }
  }

  void run() {
    std::deque<EventLoop::Event> signals;
    for (const int signal : {SIGTERM, SIGINT})
      signals
          .emplace_back(loop, EventLoop::Event::Kind::Signal, signal,
                        [this] { drain(); })
          .setEnabled(true);
    std::string names;
    for (const ServedModel &model : modelList.models)
      names += (names.empty() ? "" : ", ") + model.name;
    settings.logInfo(formatText("serving {} on {}", names, http.getUrl()));
    loop.run();
  }

private:
  void drain() {
    if (http.isDraining())
      fail("stopped by a second signal, with {} requests unanswered",
           http.getOpenRequestCount());
    settings.logInfo(
        formatText("stopping after {} open requests; signal again to stop now",
                   http.getOpenRequestCount()));
    http.drain();
  }

  void logWarning(std::string_view message) override {
    settings.logWarning(message);
  }
  void onWritable() override { stepEvent.activate(); }

  void onHeaders(Connection &connection) override {
    const HttpRequest &request = connection.getRequest();
    if (const auto origin = settings.access.checkOrigin(request);
        !origin.empty()) {
      connection.setHeader("Access-Control-Allow-Origin", origin);
      connection.setHeader("Vary", "Origin");
    }
    if (isPreflight(request))
      return;
    // The page asks its user for the key.
    if (request.path != "/health" && !isChatPage(request.path))
      settings.access.checkApiKey(request);
    const bool takesPost = findEndpoint(request.path);
    if (!takesPost && !findQuery(request.path))
      throw HttpError(404, "the path is unknown; use " + listPaths());
    if (takesPost ? request.method != "POST"
                  : request.method != "GET" && request.method != "HEAD") {
      connection.setHeader("Allow", takesPost ? "POST" : "GET");
      throw HttpError(405, takesPost ? "this path takes POST"
                                     : "this path takes GET");
    }
    // An HTML form cannot send this content type.
    if (takesPost &&
        !toLowerCase(request.findHeader("content-type").value_or(""))
             .starts_with(kJsonType))
      throw HttpError(415, "Content-Type must be application/json");
  }

  void onRequest(Connection &connection) override {
    const HttpRequest &request = connection.getRequest();
    if (http.isDraining() && request.path != "/metrics")
      throw HttpError(503, "the server is stopping; try another");
    if (isPreflight(request))
      return sendPreflightResponse(connection);
    if (const Endpoint *endpoint = findEndpoint(request.path))
      return startRequest(connection, *endpoint);
    findQuery(request.path)(*this, connection);
  }

  void onError(Connection &connection, const HttpError &error) override {
    recordRequest(connection, {.status = error.status, .error = &error});
    sendError(connection, error);
  }

  static void sendError(Connection &connection, const HttpError &error) {
    if (error.status == 401)
      connection.setHeader("WWW-Authenticate", "Bearer");
    if (error.status == 429 || error.status == 503)
      connection.setHeader("Retry-After", "1");
    sendJson(connection, describeError(connection.getRequest().path, error),
             error.status);
  }

  // Paths that take a GET, and are answered at once.

  using Query = void (*)(Server &, Connection &);

  bool isChatPage(std::string_view path) const {
    return settings.access.hasChatPage && path == "/";
  }

  Query findQuery(std::string_view path) const {
    if (isChatPage(path))
      return [](Server &, Connection &client) { sendChatPage(client); };
    if (path == "/health")
      return [](Server &, Connection &client) {
        sendJson(client, {{"status", "ok"}});
      };
    if (path == "/metrics")
      return [](Server &self, Connection &client) { self.sendMetrics(client); };
    if (path == "/v1/models")
      return [](Server &self, Connection &client) {
        sendJson(client, listModels(self.modelList));
      };
    if (path.starts_with(kModelPathPrefix))
      return [](Server &self, Connection &client) {
        const size_t index = self.modelList.findByName(
            client.getRequest().path.substr(kModelPathPrefix.size()));
        sendJson(client, describeModel(self.modelList.models[index]));
      };
    if (path == "/api/tags" || path == "/api/ps")
      return [](Server &self, Connection &client) {
        sendJson(client, listOllamaModels(self.modelList));
      };
    if (path == "/api/version")
      return [](Server &, Connection &client) {
        sendJson(client, {{"version", kOllamaVersion}});
      };
    return nullptr;
  }

  static std::string listPaths() {
    std::string paths;
    for (const Endpoint &endpoint : getEndpoints())
      appendAll(paths, endpoint.path, ", ");
    return paths + "/v1/models, /api/tags, /health or /metrics";
  }

  void sendMetrics(Connection &connection) const {
    std::vector<rlx_engine_statistics> statistics;
    for (const EngineThread &thread : engines)
      statistics.push_back(getStatistics(thread.engine));
    connection.send(
        200, "text/plain; version=0.0.4",
        metrics.formatPrometheus(statistics, http.getConnectionCount()));
  }

  // Paths that take a POST.

  void startRequest(Connection &connection, const Endpoint &endpoint) {
    if (http.isNearDescriptorLimit()) {
      connection.getRequest().isKeepAlive = false;
      throw HttpError(503, "the server is out of file descriptors; try again "
                           "later");
    }
    const auto pending = std::make_shared<PendingRequest>(
        &connection, endpoint,
        settings.access.checkApiKey(connection.getRequest()));
    pending->body = std::move(connection.getRequest().body);
    workers.start(
        pending->body.size(), [this, pending] { prepareRequest(*pending); },
        [this, pending](const std::exception_ptr &failure) {
          resumeRequest(pending, failure);
        });
    connection.onDisconnect = [this, &request = *pending] {
      recordRequest(*std::exchange(request.connection, nullptr),
                    {kClientClosedRequest, request.keyNumber});
      request.isCancelled = true;
    };
  }

  /// Runs on a worker thread.
  void prepareRequest(PendingRequest &request) {
    if (request.isCancelled)
      return;
    if (settings.requestLogLevel == RequestLogLevel::Full)
      request.quotedBody = toAsciiJson(request.body);
    ParsedRequest &parsed = request.parsed;
    parsed = parseRequest(modelList, request.endpoint, std::move(request.body));
    if (parsed.response && !request.isCancelled)
      request.active.emplace(std::move(parsed.response),
                             engines[parsed.modelIndex], request.keyNumber);
  }

  void resumeRequest(const std::shared_ptr<PendingRequest> &request,
                     const std::exception_ptr &failure) {
    if (!request->connection)
      return;
    try {
      if (failure)
        std::rethrow_exception(failure);
    } catch (...) {
      return failRequest(*request, convertCurrentException());
    }
    reportUnknownFields(*request);
    Connection &connection = *request->connection;
    if (!request->active) {
      finishRequest(*request, 200);
      return connection.send(200, kJsonType, std::move(request->parsed.body));
    }
    connection.onDisconnect = [this, position = activeRequests.insert(
                                         activeRequests.end(), request)] {
      finishRequest(**position, kClientClosedRequest);
      activeRequests.erase(position);
    };
    stepEvent.activate();
  }

  void reportUnknownFields(const PendingRequest &request) {
    for (const std::string &field : request.parsed.unknownFields)
      if (reportedFields.size() < kMaxUnknownFieldCount &&
          reportedFields.insert(field).second)
        settings.logWarning(formatText("{} ignores the field '{}'",
                                       request.endpoint.path, field));
  }

  void advanceRequests() {
    std::erase_if(activeRequests, [this](const auto &request) {
      using enum ActiveRequest::Progress;
      try {
        const auto progress =
            request->active->advance(*request->connection, metrics);
        if (progress == HasUnreadEvents)
          stepEvent.activate();
        if (progress != Finished)
          return false;
        finishRequest(*request, 200);
      } catch (const HttpError &error) {
        failRequest(*request, error);
      } catch (const std::exception &cause) {
        settings.logWarning(cause.what());
        HttpError error = convertCurrentException();
        // The request was validated, so a failed step is never a client error.
        error.status = std::max(error.status, 500);
        failRequest(*request, error);
      }
      return true;
    });
  }

  void failRequest(PendingRequest &request, const HttpError &error) {
    finishRequest(request, error.status, &error);
    Connection &connection = *request.connection;
    if (!connection.isStreaming())
      return sendError(connection, error);
    std::string output;
    request.active->getResponse().writer->writeError(error, output);
    connection.write(output);
    connection.endStream();
  }

  void finishRequest(const PendingRequest &request, int status,
                     const HttpError *error = nullptr) {
    const ActiveRequest *active = request.active ? &*request.active : nullptr;
    if (active && status == 200) {
      const Usage &usage = active->getResponse().usage;
      metrics.duration.observe(request.connection->getElapsedSeconds());
      metrics.promptTokenCount += usage.promptTokenCount;
      metrics.cachedTokenCount += usage.cachedTokenCount;
      metrics.cacheHitCount += usage.cachedTokenCount > 0;
    }
    recordRequest(*request.connection, {status, request.keyNumber, active,
                                        error, request.quotedBody});
  }

  void recordRequest(Connection &connection, const RequestLogEntry &entry) {
    if (const Endpoint *endpoint = findEndpoint(connection.getRequest().path);
        endpoint && endpoint->isGenerative)
      ++metrics.requestCounts[entry.status];
    if (settings.requestLogLevel != RequestLogLevel::Off)
      settings.logInfo(formatRequestLog(connection, entry));
  }

  // Each member is destroyed before those that it uses.
  const Settings &settings;
  ModelList modelList;
  Metrics metrics;
  std::set<std::string> reportedFields;
  EventLoop loop;
  EventLoop::Event stepEvent{loop, EventLoop::Event::Kind::Timer, -1,
                             [this] { advanceRequests(); }};
  HttpServer http;
  std::deque<EngineThread> engines;
  std::list<std::shared_ptr<PendingRequest>> activeRequests;
  WorkerThreads workers{loop};
};

} // namespace

void serve(const Settings &settings) { Server(settings).run(); }

} // namespace rlx::server
