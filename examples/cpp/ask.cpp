// Asks the default model a question, and prints the answer as it is made.
#include <quire/engine.h>

#include <iostream>

namespace {

void answer(const std::string& question) {
  const quire::EngineOptions options;  // Set `model` to a folder or a Hugging Face name for another.
  const quire::TextCodec codec(options);
  quire::Engine engine(options);

  quire::Request request;
  request.prompts = {codec.encode_chat({{.role = "user", .content = question}})};
  request.sampling.temperature = 0;
  request.max_tokens = 200;

  quire::Generation generation = engine.submit(request);
  const auto decode = codec.decoder();
  while (!generation.done()) {
    for (const quire::Update& update : generation.next(std::chrono::seconds(1))) {
      const bool is_text = update.token && update.finish != quire::FinishReason::kStop;
      if (is_text) std::cout << decode(update.token->id) << std::flush;
    }
  }
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  try {
    answer(argc > 1 ? argv[1] : "What is the capital of France?");
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "ask: " << error.what() << '\n';
    return 1;
  }
}
