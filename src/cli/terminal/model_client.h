// The model that `generate` and `chat` talk to. It speaks OpenAI's API, whether it runs in this process or in
// a server, so both give the same answers.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "base/json.h"
#include "cli/options.h"

namespace quire::cli {

// The server is out of reach, or has failed. A later request may succeed.
class ServerError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class ModelClient {
 public:
  using Sink = std::function<void(const Json&)>;

  struct Card {
    std::string name;
    std::optional<int> context_tokens;  // A server that does not tell it has no /tokenize either.
  };

  virtual ~ModelClient() = default;

  virtual const Card& card() const = 0;

  // Gives `sink` each chunk of a stream, or else the one body. Throws InvalidRequest for a refusal, and
  // Interrupted.
  virtual void post(const std::string& path, const Json& body, const Sink& sink) = 0;
};

// With --url this asks the server for its models, and otherwise it loads the model.
std::unique_ptr<ModelClient> open_model(const Options& options);
std::unique_ptr<ModelClient> connect_to_server(const Options& options);

}  // namespace quire::cli
