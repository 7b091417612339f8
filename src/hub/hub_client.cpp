#include "hub/hub_client.h"

#include <spdlog/spdlog.h>

#include <charconv>
#include <condition_variable>
#include <mutex>

#include "base/error.h"
#include "base/field.h"
#include "hub/hub_url.h"

namespace quire {
namespace {

constexpr std::size_t kMaxListingBytes = 32 << 20;  // The hub allows 100,000 files.
constexpr std::size_t kMaxMessageBytes = 500;
constexpr int kMaxRedirects = 20;
constexpr long kPatientSeconds = 60;
constexpr long kImpatientSeconds = 10;  // As huggingface_hub waits before it turns to its cache.

bool is_hexadecimal(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// A large file is a redirect to a CDN, and the hub describes it in the X-Linked headers of that redirect.
std::optional<RemoteFile> describe(const std::string& name, const Transfer& response) {
  RemoteFile file{
      .name = name, .commit = response.header("X-Repo-Commit"), .etag = response.header("X-Linked-Etag")};
  if (file.etag.empty()) file.etag = response.header("ETag");
  if (file.etag.starts_with("W/")) file.etag.erase(0, 2);
  std::erase(file.etag, '"');
  if (!is_hexadecimal(file.commit) || !is_hexadecimal(file.etag)) return std::nullopt;

  const std::string size = response.header(response.status() >= 300 ? "X-Linked-Size" : "Content-Length");
  if (std::int64_t bytes = 0;
      std::from_chars(size.data(), size.data() + size.size(), bytes).ec == std::errc()) {
    file.bytes = bytes;
  }
  return file;
}

// The hub words a refusal in a header, and its API in a JSON body too. A proxy may use plain text.
std::string own_words(const Transfer& response) {
  if (std::string words = response.header("X-Error-Message"); !words.empty()) return words;
  const std::string& body = response.error_body();
  if (response.header("Content-Type").starts_with("text/plain")) {
    return body.substr(0, body.find_last_not_of(" \r\n") + 1);
  }
  try {
    const auto parsed = parse_json_object<Json>(body);
    return Field(parsed, refuse_in_file({}))["error"].value_or<std::string>("");
  } catch (const std::runtime_error&) {
    return {};
  }
}

// Returns false if it was stopped.
bool sleep_unless_stopped(std::chrono::seconds time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, time, [&] { return stop.stop_requested(); });
}

}  // namespace

HubClient::HubClient(std::string endpoint, std::string token, std::string model)
    : endpoint_(std::move(endpoint)), token_(std::move(token)), model_(std::move(model)) {
  while (endpoint_.ends_with('/')) endpoint_.pop_back();
}

RemoteLookup HubClient::find(const std::string& revision, const std::string& name,
                             const std::stop_token& stop) const {
  RemoteLookup found;
  with_retries(stop, [&] {
    // A renamed model, a small file and a mirror's miss are redirects too, but leave the description to the
    // next.
    const auto response = follow(url_of(revision, name), stop, [&](Transfer& transfer) {
      transfer.head();
      const std::optional<RemoteFile> file = describe(name, transfer);
      return !file || (!file->bytes && is_on_hub(endpoint_, transfer.redirect_url()));
    });
    const std::string code = response->header("X-Error-Code");
    found.is_surely_absent = code == "EntryNotFound";
    if (found.is_surely_absent || (response->status() == 404 && code.empty())) return;
    if (response->status() >= 400) refuse(fmt::format("{} at revision {}", name, revision), *response);
    found.file = describe(name, *response);
    if (!found.file) {
      fail("{} does not answer as a Hugging Face hub: {} has no valid X-Repo-Commit and ETag",
           origin_of(response->url()), name);
    }
  });
  return found;
}

RemoteListing HubClient::list(const std::string& revision) const {
  const std::string url =
      fmt::format("{}/api/models/{}/revision/{}", endpoint_, model_, escape_url_part(revision));
  std::string text;
  const PieceSink append = [&](std::int64_t, std::string_view piece) {
    if (text.append(piece).size() > kMaxListingBytes) fail("{}: longer than {} bytes", url, kMaxListingBytes);
  };
  with_retries({}, [&] {
    text.clear();
    get(url, "revision " + revision, 0, append, {});
  });
  const auto refuse_answer = [&](const auto&...) {
    fail("{} does not answer as a Hugging Face hub: it has no valid list of files", endpoint_);
  };
  nlohmann::json parsed;
  try {
    parsed = parse_json_object<nlohmann::json>(text);
  } catch (const std::runtime_error&) {
    refuse_answer();
  }
  const Field answer(Json(parsed), refuse_answer);
  RemoteListing listing{answer["sha"].as<std::string>()};
  if (!is_hexadecimal(listing.commit)) refuse_answer();
  for (const Field& file : answer["siblings"].items())
    listing.files.push_back(file["rfilename"].as<std::string>());
  return listing;
}

std::optional<RemoteListing> HubClient::try_to_list(const std::string& revision) const {
  try {
    return list(revision);
  } catch (const std::runtime_error& error) {
    spdlog::debug("{}", error.what());
    return std::nullopt;
  }
}

// A transfer that got further than those before it is resumed at once, and with all its retries.
void HubClient::download(const RemoteFile& file, std::int64_t first_byte, const PieceSink& sink,
                         const std::stop_token& stop) const {
  std::int64_t reached = first_byte;
  const PieceSink checked = [&](std::int64_t offset, std::string_view piece) {
    const std::int64_t end = offset + std::ssize(piece);
    if (file.bytes && end > *file.bytes) {
      fail("the download of {} gave more than its {} bytes", file.name, *file.bytes);
    }
    sink(offset, piece);
    reached = std::max(reached, end);
  };
  for (bool has_ended = false; file.bytes ? reached < *file.bytes : !has_ended;) {
    const std::int64_t start = reached;
    with_retries(stop, [&] {
      try {
        // Without a size there is no telling whether anything is left to ask for.
        get(url_of(file.commit, file.name), file.name, file.bytes ? start : first_byte, checked, stop);
        has_ended = true;
      } catch (const TransientError& error) {
        if (reached == start) throw;
        spdlog::warn("Trying again: {}", error.what());
      }
    });
    if (reached == start && file.bytes) {
      fail("the download of {} gave {} bytes instead of {}", file.name, reached, *file.bytes);
    }
  }
}

std::unique_ptr<Transfer> HubClient::follow(const std::string& url, const std::stop_token& stop,
                                            const std::function<bool(Transfer&)>& send) const {
  std::string next = url;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    auto transfer = std::make_unique<Transfer>(
        next, TransferOptions{.token = is_on_hub(endpoint_, next) ? token_ : "",
                              .stalled_seconds = is_patient_ ? kPatientSeconds : kImpatientSeconds,
                              .stop = stop});
    const bool follows = send(*transfer);
    has_answered_ = true;
    next = transfer->redirect_url();
    if (!follows || next.empty()) return transfer;
  }
  fail("cannot download {}: too many redirects", url);
}

void HubClient::get(const std::string& url, const std::string& what, std::int64_t first_byte,
                    const PieceSink& sink, const std::stop_token& stop) const {
  const auto response = follow(url, stop, [&](Transfer& transfer) {
    transfer.get(first_byte, sink);
    return true;
  });
  if (response->status() >= 300) refuse(what, *response);
}

// A hub that was never reached is reported at once, as the machine is more likely offline than the hub down.
void HubClient::with_retries(const std::stop_token& stop, const std::function<void()>& attempt) const {
  for (Backoff backoff;;) {
    try {
      return attempt();
    } catch (const TransientError& error) {
      if (!is_patient_ || (!has_answered_ && dynamic_cast<const UnreachableError*>(&error))) throw;
      const std::chrono::seconds wait = backoff.after(error);
      spdlog::warn("Trying again in {} s: {}", wait.count(), error.what());
      if (!sleep_unless_stopped(wait, stop)) throw;
    }
  }
}

std::string HubClient::url_of(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", endpoint_, model_, escape_url_part(revision),
                     escape_url_path(name));
}

void HubClient::refuse(const std::string& what, const Transfer& response) const {
  const int status = response.status();
  const std::string code = response.header("X-Error-Code");
  const std::string words = own_words(response).substr(0, kMaxMessageBytes);
  const std::string quote = words.empty() ? "" : fmt::format(": {:?}", words);  // Escaped, for the terminal.
  const std::string answer = fmt::format("{} answers HTTP {} for {} of {}{}", origin_of(response.url()),
                                         status, what, model_, quote);

  if (is_transient_status(status)) {
    throw TransientError(answer, wait_asked_for(status, response.header("Retry-After"),
                                                response.header("RateLimit"), std::time(nullptr)));
  }
  if (code == "RevisionNotFound") throw RevisionNotFound(answer);
  if (status != 401 && status != 403) fail("{}", answer);
  if (!is_on_hub(endpoint_, response.url())) {
    fail("{}; {} redirected there, and a token is sent only to the hub", answer, endpoint_);
  }
  if (code == "GatedRepo") {
    const std::string gated =
        fmt::format("{}; it is gated: ask for access at {}/{}", answer, endpoint_, model_);
    if (!token_.empty()) {
      fail("{}; your token (HF_TOKEN, or from `hf auth login`) has not been granted access", gated);
    }
    fail("{}, then set HF_TOKEN to a token from {}/settings/tokens, or run `hf auth login`", gated,
         endpoint_);
  }
  // The hub gives 401 for a model that does not exist too, so as to hide the private ones.
  fail("{}; check the name, and for a gated or private model {}", answer,
       token_.empty() ? "set HF_TOKEN" : "that your token (HF_TOKEN) is valid and has been granted access");
}

}  // namespace quire
