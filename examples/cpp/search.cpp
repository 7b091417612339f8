// Prints how well each passage answers a query: the cosine of their embeddings, and a reranker's score.
#include <quire/engine.h>

#include <iostream>
#include <numeric>

namespace {

using Vectors = std::vector<std::vector<float>>;

Vectors pool(quire::Engine& engine, const quire::PoolingRequest& request) {
  Vectors outputs(request.inputs.size());
  quire::Generation generation = engine.pool(request);
  while (!generation.done()) {
    for (quire::Update& update : generation.next(std::chrono::seconds(1))) {
      outputs[update.choice] = std::move(update.output);
    }
  }
  return outputs;
}

void search(const std::string& query, const std::vector<std::string>& passages) {
  quire::EngineOptions options;
  options.model = "sentence-transformers/all-MiniLM-L6-v2";
  const quire::TextCodec embedder_codec(options);
  quire::Engine embedder(options);

  options.model = "cross-encoder/ms-marco-MiniLM-L6-v2";
  const quire::TextCodec reranker_codec(options);
  quire::Engine reranker(options);

  // Without this, an input that is too long is refused.
  const auto cut_for = [](const quire::Engine& engine) {
    quire::TextOptions cut;
    cut.truncate_to = engine.info().max_model_len;
    return cut;
  };
  quire::PoolingRequest texts;
  quire::PoolingRequest pairs;
  for (const std::string& passage : passages) {
    texts.inputs.push_back(embedder_codec.encode_input(passage, cut_for(embedder)));
    pairs.inputs.push_back(reranker_codec.encode_pair(query, passage, cut_for(reranker)));
  }
  texts.inputs.push_back(embedder_codec.encode_input(query));

  const Vectors embeddings = pool(embedder, texts);  // This model's have unit length.
  const Vectors scores = pool(reranker, pairs);
  for (std::size_t i = 0; i < passages.size(); ++i) {
    const double cosine =
        std::inner_product(embeddings[i].begin(), embeddings[i].end(), embeddings.back().begin(), 0.0);
    std::cout << cosine << '\t' << scores[i][0] << '\t' << passages[i].substr(0, 60) << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: search QUERY PASSAGE...\n";
    return 2;
  }
  try {
    search(argv[1], {argv + 2, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "search: " << error.what() << '\n';
    return 1;
  }
}
