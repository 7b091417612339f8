// Lets the Python tests see weights. `matrix_driver MODEL NAME ROWS COLUMNS` writes a matrix as raw floats.
#include <cstdio>
#include <string>

#include "checkpoint/weights.h"

int main(int, char** arguments) {  // NOLINT(bugprone-exception-escape): a crash fails the test, as it should.
  const auto weights = quire::open_weights(arguments[1]);
  const std::vector<float> values =
      floats_of(weights->matrix(arguments[2], std::stoi(arguments[3]), std::stoi(arguments[4])));
  return std::fwrite(values.data(), sizeof(float), values.size(), stdout) == values.size() ? 0 : 1;
}
