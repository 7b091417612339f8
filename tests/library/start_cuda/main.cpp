// Starts the CUDA backend from an embedding program, with random weights for the folder that is given.
#include <quire/engine.h>

#include <iostream>

int main(int /*argc*/, char** argv) {
  try {
    quire::EngineOptions options;
    options.model = argv[1];
    options.load_format = quire::LoadFormat::kDummy;
    options.device = quire::Device::kCuda;
    const quire::Engine engine(options);
  } catch (const std::runtime_error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
