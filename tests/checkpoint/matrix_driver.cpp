// Lets the Python tests see weights. `matrix_driver MODEL NAME [COUNT] ROWS COLUMNS` writes a matrix or a
// stack as raw floats. Its scheme, or else a refusal, goes to standard error.
#include <cstdio>
#include <string>

#include "checkpoint/weights.h"

int main(int count, char** arguments) {
  try {
    const auto weights = quire::open_weights(arguments[1]);
    const std::string name = arguments[2];
    const auto size = [&](int index) { return std::stoi(arguments[3 + index]); };
    const std::vector<float> values = floats_of(count == 5 ? weights->matrix(name, size(0), size(1))
                                                           : weights->stack(name, size(0), size(1), size(2)));
    if (const auto scheme = weights->scheme_of(name)) std::fputs(text_of(*scheme).c_str(), stderr);
    return std::fwrite(values.data(), sizeof(float), values.size(), stdout) == values.size() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
