#include "base/json.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

namespace quire {
namespace {

TEST(JsonText, WritesFloatsInTheFewestDigitsAndAsFloats) {
  const std::vector<float> values = {0.1F, 1, -0.0F, 1e-5F, 1.0F / 3};
  const Json reply = {{"a\"", {{"b", floats_json(values)}, {"c", "\xFF"}}},
                      {"d", {1, float_json(0.3F), floats_json({})}}};
  EXPECT_EQ(to_text(reply), R"({"a\"":{"b":[0.1,1.0,-0.0,1e-05,0.33333334],"c":"�"},"d":[1,0.3,[]]})");
}

TEST(JsonText, AnyFloatComesBackThroughADouble) {
  std::mt19937 random(1);
  std::vector<float> values;
  while (values.size() < 20000) {
    const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(random()));
    if (std::isfinite(value)) values.push_back(value);
  }
  EXPECT_EQ(Json::parse(to_text(floats_json(values))).get<std::vector<float>>(), values);
  for (const float value : values) ASSERT_LT(to_text(float_json(value)).size(), kMostFloatBytes) << value;
}

}  // namespace
}  // namespace quire
