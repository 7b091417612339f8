#include "base/field.h"

#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"

namespace quire {
namespace {

TEST(Field, HandsItsFrontEndTheFieldTheRuleAndTheValue) {
  const Field root(Json::parse(R"({"a": [{"b": 1.5}]})"), [](const BadValue& bad) {
    throw std::logic_error(bad.field + '|' + bad.rule + '|' + (bad.given ? bad.given->dump() : "-"));
  });
  const Field item = root["a"].items().at(0);
  EXPECT_THAT([&] { item["b"].as<bool>(); }, fails_with("a[0].b|must be true or false|1.5"));
  EXPECT_THAT([&] { item["c"]["d"].in_range(1, 2); }, fails_with("a[0].c.d|", "from 1 to 2|null"));
  EXPECT_THAT([&] { item["b"].refuse_unless(1); }, fails_with("a[0].b|is not supported|-"));
  EXPECT_THAT([&] { item["b"].with_value("x").positive(); }, fails_with("a[0].b|", R"(|"x")"));
}

TEST(Field, OutlivesItsFileAndNamesIt) {
  const Field layers =
      read_json_file(TempFolder().write("config.json", R"({"text": {"layers": 0}})"))["text"]["layers"];
  EXPECT_THAT([&] { layers.count(8, 64); },
              fails_with("config.json: text.layers is 0, but must be a whole number from 1 to 64"));
}

TEST(Field, ANullOverridesADefault) {
  const Field file(Json::parse(R"({"a": null, "b": 2.0})"), refuse_in_file("f"));
  const Field filled = file.with_defaults({{"a", 1}, {"b", 1}, {"c", 3}});
  EXPECT_FALSE(filled["a"]);
  EXPECT_EQ(filled["b"].as<int>(), 2);
  EXPECT_EQ(filled["c"].as<int>(), 3);
}

TEST(Field, AFileMayHaveMoreKeysThanARequest) {
  std::string text = R"({"last": 1)";
  for (int i = 0; i < kMaxOrderedKeys; ++i) text += fmt::format(R"(,"{}": 0)", i);
  EXPECT_EQ(read_json_file(TempFolder().write("a.json", text + '}')).members().size(), kMaxOrderedKeys + 1);
}

}  // namespace
}  // namespace quire
